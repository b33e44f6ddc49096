"""What a judge is tested against, by the name of the result."""

AGREEMENT_TESTS = {"order_agreement": "itself across the two orders", "label_agreement": "your labels"}
