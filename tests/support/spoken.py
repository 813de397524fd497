"""Speech whose words lie at known times, and measures of a recogniser's words."""

import numpy as np

from asrkit._scoring.rates import aligned


def joined(clips, rate, random):
    """Returns the clips with pauses of 0.1 to 0.8 s over faint noise, and each one's span."""
    pieces = [np.zeros(rate // 4)]
    for clip in clips:
        pieces += [clip, np.zeros(int(random.uniform(0.1, 0.8) * rate))]
    samples, ends = np.concatenate(pieces), np.cumsum([len(each) for each in pieces]) / rate
    return samples + random.normal(0, 3e-4, len(samples)), ends[:-1].reshape(-1, 2)


def midpoints_inside(transcript, reference, spans):
    """Returns whether each word that is paired with a spoken one has its middle in that span."""
    recognised, spoken, inside = iter(transcript.words), iter(range(len(spans))), []
    pairs, reference = aligned(reference, transcript.text, by_character=False), reference.split()
    lost = {left for left, right in pairs if not right}
    for left, right in pairs:
        word, place = next(recognised) if right else None, next(spoken) if left else None
        if left and right:
            # If one of a repeated word was missed, the text cannot tell which.
            twins = [
                n for n in (place - 1, place + 1) if left in lost and reference[n : n + 1] == [left]
            ]
            middle = (word.start + word.end) / 2
            inside.append(any(spans[n][0] <= middle <= spans[n][1] for n in [place, *twins]))
    return inside


def confidence_auc(references, lines):
    """Returns the chance that a right word has more confidence than a wrong one."""
    is_right = np.array(
        [
            left == right
            for reference, line in zip(references, lines, strict=True)
            for left, right in aligned(reference, line["text"], by_character=False)
            if right
        ]
    )
    confidences = np.array([word["confidence"] for line in lines for word in line["words"]])
    return (1 + np.sign(confidences[is_right, np.newaxis] - confidences[~is_right]).mean()) / 2
