"""Print hashes of predictions, which the release workflow compares across platforms."""

import hashlib
import warnings

from model_fixtures import MODELS, collect_outputs

#: These use the core alone, whose results do not depend on the platform.
MODEL_NAMES = ["regressor", "extra", "classifier", "honest", "quantiles", "moments", "survival"]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in MODEL_NAMES:
        predictions = collect_outputs(MODELS[name]())["predict"]
        print(name, hashlib.sha256(predictions.tobytes()).hexdigest())
