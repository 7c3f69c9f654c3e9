from helpers import run_python


def test_torch_is_imported_only_by_for_torch():
    printed = run_python(
        "import sys, edu_optim as eo\n"
        "eo.fit, eo.save, eo.datasets, eo.interop.for_torch\n"
        "print({'torch', 'tqdm', 'safetensors'} & set(sys.modules))\n"
        "sys.modules['torch'] = None\n"
        "try: eo.interop.for_torch(eo.optim.SGD, [])\n"
        "except ImportError as error: print(error)"
    )
    assert printed == "set()\nfor_torch needs PyTorch. Install it: pip install torch"
