"""A user's own class, around the model that the peer calls."""

import joblib
import numpy as np


class Predictor:
    max_batch_size = 1024

    def load(self, artifacts_uri):
        self.model = joblib.load(f"{artifacts_uri}/logreg.joblib")

    def predict(self, body):
        return self.model.predict_proba(np.array(body["instances"], np.float32))
