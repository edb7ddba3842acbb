import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew.text import fill

AN = """elephant, hour, honest person, heir, X-ray, x-ray, xbox, 8-year-old, 80s band, 11-year-old, 18th birthday,
    1800s dress, umbrella, uncle, unidentified object, uninvited guest, unimportant thing, undertaker, usher, urn, ugly
    duck, MRI scan, FBI agent, SUV, LED lamp, NBA player, HR manager, F-16, mp3 player, éclair, Asian person, onion,
    orange, ELEPHANT, S-shaped road, underwear model, urban scene, upper arm, iPhone, Uber driver, 8,000 piece puzzle"""
A = """cat, house, hotel, unicorn, European, eucalyptus, ewe, one-eyed cat, once-famous actor, user, uniform, unit,
    university, utensil, ukulele, Ukrainian, UFO, U-boat, US soldier, USB stick, TV, tv, t-shirt, CEO, NASA engineer,
    MAN, SHIRT, STORE, xylophone, 1-year-old, 110 film, 1,800 piece puzzle, yellow bird, unanimous vote, urinal,
    SEA, honey bee, Ugandan, sky, lynx"""


@pytest.mark.parametrize(("article", "names"), [("an", AN), ("a", A)])
@pytest.mark.parametrize("written", ["a", "an"])
def test_the_article_follows_the_sound(article, names, written):
    names = " ".join(names.split()).split(", ")
    assert [name for name in names if fill(f"Is it {written} {{}}?", name) != f"Is it {article} {name}?"] == []


@pytest.mark.parametrize(
    ("template", "name", "expected"),
    [
        ("A {} and a {}.", "owl", "An owl and an owl."),
        ("Look. A {}!", "owl", "Look. An owl!"),
        ("A PHOTO OF A {}", "OWL", "A PHOTO OF AN OWL"),
        ('a "{}" sign', "exit", 'an "exit" sign'),
        ("a(n) {}, a/an {}", "owl", "an owl, an owl"),
        ("vitamin A {}", "oil", "vitamin A oil"),
        ("a panda {}", "ear", "a panda ear"),
        ("a big {}", "owl", "a big owl"),
        ("a photo of a {}.", "an owl", "a photo of an owl."),
        ("a photo of a {}.", "the Moon", "a photo of the Moon."),
        ('Answer as {"yes": 1} for a {} {0} {name}', "owl", 'Answer as {"yes": 1} for an owl {0} {name}'),
        ("a {} or a {}", r"\1 {}", r"a \1 {} or a \1 {}"),
    ],
)
def test_only_the_field_and_its_article_change(template, name, expected):
    assert fill(template, name) == expected


@given(st.text(), st.text(), st.text())
def test_any_text_stays_text(before, name, after):
    before, after = before.replace("{}", "") + ":", ":" + after.replace("{}", "")
    assert fill(f"{before}{{}}{after}", name) == before + name + after or "{}" in before + after
