"""Conventional column names, as patterns that must match the whole result of `normalize_name`."""

import re

_USER_NOUNS = "user|customer|reviewer|member|visitor|client|account|reader|listener|player|buyer"
_SESSION_NOUNS = "session|playlist"
_ITEM_NOUNS = (
    "item|movie|business|product|book|article|track|song|video|film|game|anime|app|recipe|venue|artist|joke"
    "|candidate"
)
# In order of preference among the columns of one noun: `user_id` comes before `user_name`.
ID_SUFFIXES = ("ids?", "s?(no|idx|code|key)?", "name|title")
_ID_SUFFIX = "|".join(ID_SUFFIXES)

USER = rf"(?P<noun>{_USER_NOUNS}|u(?=id))(?P<suffix>{_ID_SUFFIX})"
SESSION = rf"(?P<noun>{_SESSION_NOUNS})(?P<suffix>{_ID_SUFFIX})"
ITEM = (
    rf"(parent(?=asin))?(?P<noun>{_ITEM_NOUNS}|i(?=id)|asin|isbn|sku|stock(?=code))(?P<suffix>{_ID_SUFFIX})"
)
QUALIFIED_ITEM_ID = rf".+({_ITEM_NOUNS})id"

RATING = r"(my|user|review|star|book|movie)?(rating|star|overall)s?(value)?"
OUTCOME = (
    r"(is|was|my|user|review)?(label|outcome|click(s|ed)?|liked?|purchased?|bought|watched|converted|score"
    r"|feedback|response|reward|relevan(ce|t)|positive|target|recommend(ed)?|vote(dup)?|thumbs?up"
    r"|skip(ped)?|disliked?|likedislike)(value)?"
)
COUNT = r".*(count|quantity|qty)|(num|n|total)?(cnt|plays?|listens|views|likes|votes|hours(played)?)"
TIME = (
    r".*timestamp.*|ts|(invoice|order|event|export)(date|time)"
    r"|(unix|review|date|time|release|added|created|updated|modified|at|on)+"
)
FREE_TEXT = r".*(description|summary|overview|text|plot)|review|body|notes?|comments?|address"
ROW_NUMBER = r"index|unnamed\d*|indexlevel\d"
# Properties of the user, the item or the occasion, which are neither an id of either nor an outcome.
CONTEXT = (
    r".*(price|amount|position|rank|day|week|weekend|month|hour|year|country|city|region|verified.*)"
    r"|age|gender|sex|device|lat(itude)?|lon(gitude)?|lng"
    r"|(order|transaction|invoice|impression|review|category|store|genre|tag)(id|no)?|eventid"
)
TAGS = r"(genre|tag|categor(y|ie)|class|label|topic|keyword)s?(id)?"
HEADER = (USER, SESSION, ITEM, RATING, OUTCOME, "id|title|genres?")

RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


def normalize_name(name: str) -> str:
    """Return the same key for `User ID`, `userId`, `user_id` and RecBole's `user_id:token`."""
    return re.sub(r"[\W_]", "", RECBOLE_TYPE.sub("", name.casefold()))


def matches_name(name: str, *patterns: str) -> bool:
    """Return whether the normalized `name` matches one of `patterns`."""
    key = normalize_name(name)
    return any(re.fullmatch(pattern, key) for pattern in patterns)
