"""`python -m roost.demo FILE`: train the demo's model, a classifier of Fisher's irises."""

import sys

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

if __name__ == "__main__":
    iris = load_iris()
    model = make_pipeline(StandardScaler(), LogisticRegression())
    joblib.dump(model.fit(iris.data, iris.target_names[iris.target]), sys.argv[1])
