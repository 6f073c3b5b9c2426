from dataclasses import asdict, field, replace

from gatorpy.frozen import frozen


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
