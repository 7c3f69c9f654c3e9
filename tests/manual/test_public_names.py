"""Each public name has a docstring and a place in the reference."""

import inspect
import re

from public import MODULES, PUBLIC, ROOT

DIRECTIVE = re.compile(r"^```\{api\} (\S+)\n(.*?)```", re.MULTILINE | re.DOTALL)


def test_the_reference_lists_each_public_name_once():
    listed = []
    for page in (ROOT / "docs").glob("reference*.md"):
        for module, body in DIRECTIVE.findall(page.read_text(encoding="utf-8")):
            if ":bare:" not in body:
                listed += [f"{module}.{name}" for name in body.split() or PUBLIC[module].__all__]
    listed = [name for name in listed if name not in MODULES]
    assert set(listed) == PUBLIC.keys() - MODULES
    assert len(listed) == len(set(listed))


def test_each_public_name_has_its_own_docstring():
    def lacks_one(name, thing):
        text = thing.__doc__ or ""  # a dataclass or named tuple makes one up from its signature
        return not text.strip() or text.startswith(name.rpartition(".")[2] + "(")

    described = {n: x for n, x in PUBLIC.items() if callable(x) or inspect.ismodule(x)}
    assert [name for name, thing in described.items() if lacks_one(name, thing)] == []


def test_each_public_method_and_property_has_a_docstring():
    lacking = {
        f"{cls.__name__}.{name}"
        for cls in filter(inspect.isclass, PUBLIC.values())
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property))
        and not inspect.getdoc(member)
    }
    assert lacking == set()
