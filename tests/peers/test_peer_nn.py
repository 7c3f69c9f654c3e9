"""Operations and whole models against live PyTorch, in float64."""

import numpy as np
import pytest
from models import MODELS, loss_of, random_batch
from operation_cases import TABLE, evaluate, inputs_of, weights_for

import edu_optim as eo

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.peer


def assert_close(ours, theirs, name=""):
    expected = theirs.detach().numpy()
    np.testing.assert_allclose(ours.numpy(), expected, 1e-11, 1e-13, err_msg=name, strict=True)


@pytest.mark.parametrize(
    "row", [row for row in TABLE if "dropout" not in row[0]], ids=lambda row: row[0]
)
def test_operation(row):
    ours = [eo.Parameter(array) for array in inputs_of(row)]
    theirs = [torch.tensor(array, requires_grad=True) for array in inputs_of(row)]
    result, expected = evaluate(row[0], ours), evaluate(row[0], theirs, torch)
    assert_close(result, expected)
    result.backward(weights_for(result))
    expected.backward(torch.tensor(weights_for(result)))
    for our, their in zip(ours, theirs, strict=True):
        assert_close(our.grad, their.grad)


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    torch.manual_seed(0)
    ours, theirs = MODELS[name]().double(), MODELS[name](torch).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    inputs, labels = random_batch(name)
    loss = loss_of(ours(eo.tensor(inputs)), labels)
    expected = loss_of(theirs(torch.tensor(inputs)), torch.tensor(labels), torch)
    assert_close(loss, expected)
    loss.backward()
    expected.backward()
    for (path, our), their in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert_close(our.grad, their.grad, path)
