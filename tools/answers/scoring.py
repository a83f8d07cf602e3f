"""Finding the final answer in a model's text, and in a task's solution."""

import re
from fractions import Fraction

# A number, or else the contents of a box that is not one.
Answer = Fraction | str

DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
# A minus after a term, as in 16-3, is no sign.
NUMBER = re.compile(rf"(?P<minus>(?<![\w)}}%-])-[{{(*]*)?(?P<above>{DECIMAL})(?:/(?P<below>{DECIMAL}))?")
LONGEST_NUMBER = 1000  # Python refuses to convert several thousand digits, which a model in a loop may write

BOX = re.compile(r"\\boxed\s*\{")
FRACTION_PART = r"\s*(\{\s*(?:-\s*)?[\d.,]+\s*\}|\d)"
FRACTION = re.compile(rf"(?<!\d)\\[dt]?frac{FRACTION_PART}{FRACTION_PART}")
POWER_OF_UNIT = re.compile(r"(\\text\{[a-z ]+\})\^\{?[23]\}?")
DECORATION = re.compile(
    r"\^\s*\{?\\circ\}?|\\(?:text[a-z]*|math[a-z]+|mbox|displaystyle|left|right)\b|\\[!,;: %()\[\]]|\\?[$€£]"
)
DASH = re.compile("[\N{HYPHEN}-\N{EN DASH}\N{MINUS SIGN}]")

# In prose a minus and a space begin an item of a list. In a box they are a sign.
SPACED_SIGN = re.compile(r"(^|=)[\s{(]*-\s+")
SYMBOL = re.compile(r"[\\^<>≤≥≠±√∛π∞]")
OPERATOR_BEFORE = re.compile(r"(?:-|/|[\w)}]\s*\+)$")
OPERATOR_AFTER = re.compile(r"[!¹²³⁰⁴-⁻]|\s*[+¼-¾⅐-⅞]|\s*-\s")


def with_slash(fraction: re.Match[str]) -> str:
    above, below = (re.sub(r"[^\d.,]", "", part) for part in fraction.groups())
    return f"{'-' if fraction[0].count('-') == 1 else ''}{above}/{below}"


def without_latex(text: str) -> str:
    text = POWER_OF_UNIT.sub(r"\1", text)
    text = DECORATION.sub("", DASH.sub("-", text.replace("{,}", ",")))
    return FRACTION.sub(with_slash, text)


def value_of(number: re.Match[str]) -> Answer:
    if len(number[0]) > LONGEST_NUMBER:
        return number[0]
    above, below = (Fraction(part.replace(",", "")) for part in (number["above"], number["below"] or "1"))
    return (-above if number["minus"] else above) / below if below else number[0]


def is_in_expression(number: re.Match[str]) -> bool:
    before, after = number.string[: number.start()].rstrip(" {("), number.string[number.end() :]
    return bool(SYMBOL.search(number.string) or OPERATOR_BEFORE.search(before) or OPERATOR_AFTER.match(after))


def lone_answer(text: str) -> Answer:
    """One number, with any words or units around it. Expressions such as 3\\pi and x - 5 stay text."""
    numbers = list(NUMBER.finditer(SPACED_SIGN.sub(r"\1-", without_latex(text))))
    return value_of(numbers[0]) if len(numbers) == 1 and not is_in_expression(numbers[0]) else " ".join(text.split())


def last_box(text: str) -> str | None:
    """The last that is closed and not empty: a model may echo the instruction's \\boxed{}, or be cut off."""
    end = len(text)
    for opening in reversed(list(BOX.finditer(text))):
        depth = 1
        for place in range(opening.end(), end):
            depth += {"{": 1, "}": -1}.get(text[place], 0)
            if depth == 0:
                if contents := text[opening.end() : place].strip():
                    return contents
                break
        end = opening.start()
    return None


def final_answer(text: str) -> Answer | None:
    """The last \\boxed{}, or else the last number."""
    if box := last_box(text):
        return lone_answer(box)
    numbers = list(NUMBER.finditer(without_latex(text)))
    return value_of(numbers[-1]) if numbers else None


def expected_answer(solution: str) -> Fraction | None:
    """What follows GSM8K's ####, or else the last box, or else the whole text; None unless that is one number."""
    answer = lone_answer(solution.rpartition("####")[2] if "####" in solution else last_box(solution) or solution)
    return answer if isinstance(answer, Fraction) else None
