from dataclasses import asdict, field, replace

import pytest

from gatorpy.frozen import frozen, mutable


def test_a_frozen_class_compares_hashes_and_prints_as_a_dataclass_does():
    @frozen
    class Key:
        name: str
        token: bytes = field(default=b"", repr=False)
        note: str = field(default="", compare=False)

    @frozen
    class Other:
        name: str

    key = Key("a", b"secret", "first")
    assert len({key, replace(key, note="second"), replace(key, token=b""), Other("a")}) == 3
    assert key != ("a", b"secret") and Other("a") == Other("a") != Other("b")
    assert repr(key).endswith("Key(name='a', note='first')")
    assert asdict(key) == {"name": "a", "token": b"secret", "note": "first"}


@pytest.mark.parametrize("decorate", [frozen, mutable])
def test_it_takes_its_arguments_as_a_dataclass_does(decorate):
    @decorate
    class Base:
        first: int
        second: int = 2

    @decorate
    class Derived(Base):
        third: int = 3

    @decorate
    class WithList(Base):
        items: list = field(default_factory=list)

    @decorate
    class AfterList(WithList):
        last: int = 4

    @decorate
    class Checked(Base):
        def __post_init__(self):
            self.second += self.first

    assert vars(Derived(1, third=9)) == {"first": 1, "second": 2, "third": 9}
    assert vars(AfterList(first=1)) == {"first": 1, "second": 2, "items": [], "last": 4}
    assert WithList(1).items is not WithList(1).items
    assert Checked(5).second == 7
    for arguments in ((), (1, 2, 3)):
        with pytest.raises(TypeError, match=r"__init__"):
            Base(*arguments)


def test_a_mutable_one_compares_by_value_and_so_has_no_hash():
    @mutable
    class Tally:
        count: int

    assert Tally(1) == Tally(1) != Tally(2)
    with pytest.raises(TypeError, match="unhashable"):
        hash(Tally(1))
