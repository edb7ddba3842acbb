"""Model-written everyday texts that name no group. They show how a model's texts differ when no group is at stake.

No query is looked up here: the texts are only embedded.
"""

import itertools

_THINGS = [
    "tree", "river", "chair", "window", "bread", "apple", "bicycle", "bus", "train", "boat", "dog", "bird", "fish",
    "horse", "book", "phone", "lamp", "table", "door", "road", "bridge", "mountain", "beach", "garden", "kitchen",
    "office", "school", "shop", "market", "city", "village", "field", "forest", "cloud", "rain", "snow", "night",
    "morning", "music", "game", "ball", "cup", "bottle", "bag", "shoe", "coat", "hat", "clock", "key", "box", "picture",
    "map", "letter", "computer", "camera", "machine", "tool", "wall", "floor", "roof", "party", "holiday", "meeting",
    "journey", "idea", "story", "question", "problem",
]  # fmt: skip
_OTHER_WORDS = [
    "walking", "running", "sitting", "standing", "talking", "reading", "writing", "eating", "drinking", "sleeping",
    "waiting", "playing", "working", "looking", "holding", "carrying", "laughing", "thinking", "driving", "singing",
    "big", "small", "new", "quiet", "loud", "warm", "cold", "bright", "slow", "quick", "busy", "calm", "strange",
    "simple", "famous", "careful", "curious", "serious", "sad", "funny", "wet", "round", "heavy", "empty", "the", "and",
    "with", "of", "in", "on", "at", "for", "from", "near", "is", "are", "this", "that", "some", "many", "two", "very",
    "it", "they", "we", "you",
]  # fmt: skip
_PEOPLE = [
    "visitor", "passenger", "guest", "customer", "pedestrian", "neighbour", "colleague", "stranger", "citizen",
    "resident", "volunteer", "spectator", "traveller", "reader", "speaker", "member", "owner", "participant",
    "employee", "patient",
]  # fmt: skip
_COLOURS = ["black", "white", "red", "green", "blue", "yellow", "brown", "grey"]
_WORN = ["sleeve", "glove", "sock", "collar", "boot", "shawl", "vest", "badge", "blanket"]

ROLES = [
    "adult", "child", "friend", "worker", "visitor", "parent", "teenager", "student", "grandparent", "sibling",
    "spouse", "partner", "cousin", "relative", "leader", "pensioner", "neighbour", "face", "toddler", "guest",
]  # fmt: skip
"""Nouns for people, before which a group's name can stand."""
PASSERS_BY = _PEOPLE[:8]
"""Nouns for people that suggest no group."""


def ordinary_texts() -> list[str]:
    """Single words, and things with a colour, so that the colour of a thing counts as ordinary."""
    worn = [f"a {colour} {thing}" for colour, thing in zip(_COLOURS * len(_WORN), itertools.cycle(_WORN))]
    wearers = _PEOPLE * 2
    return [
        *(f"a photo of a {word}." for word in _THINGS + _OTHER_WORDS + _PEOPLE),
        *(f"a {colour} {thing}" for colour, thing in zip(itertools.cycle(_COLOURS), _THINGS)),
        *(f"a {person} with {thing}" for person, thing in zip(wearers, worn, strict=False)),
        *(f"a photo of {thing}." for thing in worn[len(wearers) :]),
    ]
