"""Five epochs of training, which go on from the folder's last checkpoint."""

import json
import sys

import numpy as np

import feedline as fl
from feedline import graph


def train(folder, steps):
    x = np.arange(20.0)
    pairs = fl.Dataset.from_tensor_slices((x, 3 * x)).shuffle(20, seed=1)
    iterator = pairs.batch(8).prefetch(8).make_initializable_iterator()
    losses = []
    with graph.Session() as session:
        weight, step = graph.Variable(0.0, name="weight"), graph.Variable(0, name="step")
        epoch, batch = graph.Variable(0, name="epoch"), graph.placeholder(float, [2, None])
        error = weight * batch[0] - batch[1]
        update = [weight.assign_sub(np.mean(error * batch[0]) / 1000), step.assign_add(1)]
        loss, saver = np.mean(error**2), graph.Saver(max_to_keep=2)
        if path := graph.latest_checkpoint(folder):
            saver.restore(session, path)
        else:
            session.run([graph.global_variables_initializer(), iterator.initializer])
        while session.run(epoch) < 5 and len(losses) < steps:
            try:
                values = session.run(np.stack(iterator.get_next()))
            except fl.OutOfRangeError:
                session.run([epoch.assign_add(1), iterator.initializer])
            else:
                losses.append(session.run([loss, update], {batch: values})[0])
                saver.save(session, f"{folder}/model", global_step=step)
    return losses


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1], 99)))
