"""What a scikit-learn user would fit to california.csv: python table_peer.py FILE."""

import sys

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def pipeline(seed=0):
    features = RBFSampler(gamma="scale", n_components=1000, random_state=seed)
    return make_pipeline(
        SimpleImputer(), StandardScaler(), features, RidgeCV(np.logspace(-4, 4, 9))
    )


def fit(path):
    train = pd.get_dummies(pd.read_csv(path), dtype=float).sample(frac=0.8, random_state=0)
    target = train.pop("median_house_value")
    return pipeline().fit(train, target)


if __name__ == "__main__":
    fit(sys.argv[1])
