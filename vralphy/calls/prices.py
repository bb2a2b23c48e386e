"""Estimating the cost of tokens, for the engines that report none."""

from dataclasses import dataclass
from functools import cache

from vralphy.engines.protocol import Usage

# Some models cost more in a long request. A call's totals do not show the length of its requests, so the rates are
# those of a short one.
_SAMPLE_TOKENS = 1000


@dataclass(frozen=True, kw_only=True)
class Prices:
    """In US dollars for each token."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def of(self, usage: Usage) -> float:
        cached = usage.cache_read * self.cache_read + usage.cache_write * self.cache_write
        return usage.input * self.input + usage.output * self.output + cached


@cache
def list_prices(model: str) -> Prices | None:
    """A model's prices, from the table that comes with genai-prices. None if the table lacks the model."""
    name = model.rpartition("/")[2]
    for reference, provider in ((name, None), (model, "openrouter"), (f"qwen/{name}", "openrouter")):
        try:
            prices = Prices(
                input=_rate(reference, provider, input_tokens=_SAMPLE_TOKENS),
                output=_rate(reference, provider, output_tokens=_SAMPLE_TOKENS),
                cache_read=_rate(reference, provider, input_tokens=_SAMPLE_TOKENS, cache_read_tokens=_SAMPLE_TOKENS),
                cache_write=_rate(reference, provider, input_tokens=_SAMPLE_TOKENS, cache_write_tokens=_SAMPLE_TOKENS),
            )
        except LookupError:
            continue
        if prices.output:
            return prices
    return None


def _rate(model: str, provider: str | None, **tokens: int) -> float:
    import genai_prices  # slow to import

    usage = genai_prices.Usage(**tokens)
    return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price) / _SAMPLE_TOKENS
