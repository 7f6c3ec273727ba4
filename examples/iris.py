"""Tell three species of iris apart, with a scikit-learn model and with one written in NumPy.

The measurements are Edgar Anderson's, as R. A. Fisher published them in 1936. scikit-learn ships
them. Pass a CSV file with a `Species` column to use that instead.
"""

import sys

import numpy as np
from sklearn.datasets import load_iris
from sklearn.linear_model import SGDClassifier

import feedline as fl

EPOCHS = 60


class Softmax:
    """Multinomial logistic regression. `fl.fit` needs `partial_fit` alone."""

    def __init__(self, features, classes):
        self.weights = np.zeros((features, classes))
        self.bias = np.zeros(classes)

    def partial_fit(self, x, y):
        scores = x @ self.weights + self.bias
        gradient = np.exp(scores - scores.max(1, keepdims=True))
        gradient /= gradient.sum(1, keepdims=True)
        gradient[np.arange(len(y)), y] -= 1
        self.weights -= 0.1 * x.T @ gradient / len(y)
        self.bias -= 0.1 * gradient.mean(0)

    def predict(self, x):
        return (x @ self.weights + self.bias).argmax(1)


def flowers(path=None):
    if path is not None:
        return fl.CsvDataset(path)
    iris = load_iris()
    columns = dict(zip(iris.feature_names, iris.data.T, strict=True))
    return fl.Dataset.from_tensor_slices(columns | {"Species": iris.target_names[iris.target]})


def main(path=None):
    rows = flowers(path)
    classes = sorted({row["Species"] for row in rows})
    train_rows, test_rows = rows.split([0.7, 0.3])
    options = {"features": fl.exclude("Species"), "response": "Species", "stack": True}
    train = fl.input_fn(train_rows.shuffle(150, seed=0), batch_size=16, classes=classes, **options)
    test = fl.input_fn(test_rows, batch_size=150, classes=classes, **options)
    x, species = test().get_single_element()

    for model in (
        SGDClassifier(
            "log_loss", learning_rate="constant", eta0=0.02, average=True, random_state=0
        ),
        Softmax(len(train.features), len(classes)),
    ):
        fl.fit(model, train, EPOCHS)
        accuracy = np.mean(model.predict(x) == species)
        print(f"{type(model).__name__}: {accuracy:.1%} of {len(x)} held-out flowers")


if __name__ == "__main__":
    main(*sys.argv[1:])
