import pytest
from gradguard.rules.wording.snippets import LIMIT, shorten
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("code", "short"),
    [
        ("out += x", "out += x"),
        ("loss.backward(\n    retain_graph=True,  # why\n)", "loss.backward(retain_graph=True)"),
        ("x[(0,)] = d['#  (']", "x[(0,)] = d['#  (']"),
        ("out += a \\\r\n\t+ b", "out += a + b"),
        ("(loss\n  .mean()\n  .backward())", "(loss.mean().backward())"),
        (
            "(reconstruction_loss + beta * divergence + penalty).backward(inputs=ps)",
            "(...).backward(inputs=ps)",
        ),
        (
            "scores[i] += self.attention(query, key, value, mask=')')",
            "scores[i] += self.attention(...)",
        ),
        (
            "self.trainer.agent.critic_ensemble.target_optimizer.step()",
            "self.trainer.agent. ... .step()",
        ),
        ("log('\x1b[2J')", "log('\\x1b[2J')"),
    ],
)
def test_code_is_shortened_to_what_identifies_it(code, short):
    assert shorten(code) == short


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.text("ab. \n#'\"\\([{)]},", max_size=200))
def test_any_text_becomes_one_short_line(code):
    short = shorten(code)
    assert short.isprintable() and len(short) <= LIMIT


def test_a_huge_literal_is_no_trouble():
    assert shorten("x += tensor([" + "1, " * 500_000 + "])") == "x += tensor(...)"
