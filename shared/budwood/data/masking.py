"""BERT's masking, by whole words or by tokens."""

import numpy as np

from budwood.data.encoder import Encoder

NOT_MASKED = -100
# In scripts without spaces the pre-tokeniser's "word" can be a whole clause, which would leave no context if masked.
MAX_WORD_PIECES = 24  # down to half that, for a word that is most of its sequence
CLAUSE_SPAN = 3


def mask_tokens(
    ids: np.ndarray, word_starts: np.ndarray, encoder: Encoder, probability: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The corrupted ids of one sequence, and its labels: the true id where there is one to predict, else NOT_MASKED."""
    chosen = _choose(word_starts, ~encoder.is_special[ids], probability, rng)
    labels = np.where(chosen, ids, NOT_MASKED)
    # 80% become the mask, 10% a random token, and 10% stay.
    draw = rng.random(len(ids))
    inputs = np.where(chosen & (draw < 0.8), encoder.mask_id, ids)
    randomised = chosen & (draw >= 0.9)
    if count := np.count_nonzero(randomised):
        inputs[randomised] = encoder.ordinary_ids[rng.integers(len(encoder.ordinary_ids), size=count)]
    return inputs, labels


def _choose(word_starts: np.ndarray, maskable: np.ndarray, probability: float, rng: np.random.Generator) -> np.ndarray:
    words = _number_words(word_starts)
    sizes = np.bincount(words, weights=maskable)
    order = rng.permutation(len(sizes))
    # Take words in random order up to the quota. The one that straddles it is taken with the chance that keeps the
    # expected share exact, however long words are.
    ends = sizes[order].cumsum()
    taken = np.empty(len(sizes), dtype=bool)
    taken[order] = ends - sizes[order] * rng.random() < probability * ends[-1]
    return taken[words] & maskable


def _number_words(word_starts: np.ndarray) -> np.ndarray:
    words = word_starts.cumsum() - 1
    in_clause = np.bincount(words)[words] > min(max(len(words), MAX_WORD_PIECES) // 2, MAX_WORD_PIECES)
    if in_clause.any():
        return np.cumsum(word_starts | (in_clause & (np.arange(len(words)) % CLAUSE_SPAN == 0))) - 1
    return words
