"""python -m pretrained.sir.train"""

from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "sir",
        steps=20_000,
        description="Contact and recovery rates of an epidemic from ten rounds of testing",
        limits="For counts [N, 10] of positives among 1,000 people tested on days 0, 17, ..., 153 "
        "of an outbreak that starts with one person in a million.",
    )
