"""The KL-ratio objective (Tran, Ranganath and Blei, 2017).

With q(β, z | x) = q(β) Π q(z_n | x_n, β), inference maximises

    L = E_q[log p(β) − log q(β)] + Σ_n E_q[r(x_n, z_n, β)],   r = log p(x, z | β) − log q(x, z | β).

Neither density in r need exist in closed form. The ratio head learns r as the logit of a
classifier that tells the model's draws (class 1) from contrast draws (class 0).
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

RATIO_LOSSES = ("log", "hinge")


def ratio_loss(on_model: tf.Tensor, on_contrast: tf.Tensor, kind: str = "log") -> tf.Tensor:
    """The head's loss, from its outputs on draws of the model and on draws of the contrast.

    The log loss is least at r = log p_model − log p_contrast. The hinge loss is least at the
    sign of that ratio, and does not recover its size.
    """
    if kind == "hinge":
        return tf.reduce_mean(tf.nn.relu(1 - on_model)) + tf.reduce_mean(
            tf.nn.relu(1 + on_contrast)
        )
    return tf.reduce_mean(tf.nn.softplus(-on_model)) + tf.reduce_mean(tf.nn.softplus(on_contrast))


def contrastive_loss(log_ratio: tf.Tensor) -> tf.Tensor:
    """The log loss with many contrasts: row i scores x_i against every β, and β_i produced it.

    `log_ratio` is `[..., B, B]`. The loss is least at r = log p(x | β) + any function of x. It is
    0 for a head that knows nothing, and at best minus the information that x holds about β.
    """
    contrasts = tf.cast(tf.shape(log_ratio)[-1], log_ratio.dtype)
    own = tf.reduce_sum(log_ratio * tf.eye(tf.shape(log_ratio)[-1]), -1)
    return tf.reduce_mean(tf.reduce_logsumexp(log_ratio, -1) - own) - tf.math.log(contrasts)


def negative_elbo(
    log_ratio: tf.Tensor, global_kl: tf.Tensor | float = 0.0, observations: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """−L / N, from r on a minibatch, KL(q(β) ‖ p(β)) and the number N of observations in all.

    The mean over a minibatch of M is the paper's sum scaled by N/M, divided by N.
    """
    return global_kl / observations - tf.reduce_mean(log_ratio)


def energy_distance(
    drawn: tf.Tensor, data: tf.Tensor, tag: tf.Tensor, gauge: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """2 E g(‖x − y‖²) − E g(‖x − x′‖²) for draws x and data y `[parts, B, D]`; a mean over parts.

    For a `gauge` g such as a root or a logarithm, it is least when the two laws are equal (Székely
    and Rizzo, 2013). The means are over pairs of different rows with the same one-hot `tag`.
    """

    def distances(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(a * a, -1)[..., None] + tf.reduce_sum(b * b, -1)[:, None]
        return gauge(tf.nn.relu(squares - 2 * tf.matmul(a, b, transpose_b=True)))

    pairs = tf.matmul(tag, tag, transpose_b=True) * (1 - tf.eye(tf.shape(tag)[0]))
    gaps = tf.reduce_mean(2 * distances(drawn, data) - distances(drawn, drawn), 0)
    return tf.math.divide_no_nan(tf.reduce_sum(pairs * gaps), tf.reduce_sum(pairs))
