"""Random distortion of training batches. It never mirrors: mirrored text is other text."""

from glyphline.core.quiet_tensorflow import tf

# At strength 1. Lengths are shares of the image's height.
_ZOOM = 0.08
_SLANT = 0.14
_SHIFT_UP, _SHIFT_ALONG = 0.05, 0.06
_WARP = 0.05
_WARP_CELL = 0.5
_GAMMA = 0.55
_CONTRAST = 0.14
_BRIGHTNESS = 14.0


def augment(images: tf.Tensor, seed: tf.Tensor, strength: float) -> tf.Tensor:
    """Distort uint8 [batch, height, width, channels]. The same `seed` [2] gives the same result."""
    batch, height, width, _ = tf.unstack(tf.shape(images))
    affine_seed, warp_seed = tf.unstack(tf.random.split(seed, 2))
    zoom, slant, shift_y, shift_x, gamma, contrast, brightness = tf.unstack(
        strength * tf.random.stateless_uniform([7, batch, 1, 1], affine_seed, -1, 1)
    )
    size = tf.cast(height, tf.float32)

    # A smooth random field bends each stroke a little, as another hand or font would.
    cells = tf.cast(tf.cast([height, width], tf.float32) / (size * _WARP_CELL), tf.int32) + 1
    field = tf.random.stateless_normal([batch, cells[0], cells[1], 2], warp_seed)
    warp_y, warp_x = tf.unstack(
        tf.image.resize(field * (strength * _WARP * size), [height, width]), num=2, axis=-1
    )

    # Where each output pixel comes from. There is no zoom along the line, and no rotation: either
    # would push the first or last character out of a wide image.
    from_middle = tf.range(size)[:, None] - (size - 1) / 2
    y = (size - 1) / 2 + from_middle * (1 + zoom * _ZOOM) + shift_y * _SHIFT_UP * size + warp_y
    x = tf.range(tf.cast(width, tf.float32)) + from_middle * slant * _SLANT
    x += shift_x * _SHIFT_ALONG * size + warp_x
    moved = _sample(tf.cast(images, tf.float32), y, x)

    # Gamma darkens or lightens the soft edges of strokes, which makes them thicker or thinner.
    inked = 255 * tf.exp(tf.math.log((moved + 1) / 256) * tf.exp(gamma[..., None] * _GAMMA))
    relit = (inked - 128) * (1 + contrast[..., None] * _CONTRAST) + 128
    return tf.saturate_cast(relit + brightness[..., None] * _BRIGHTNESS + 0.5, tf.uint8)


def stretch(images: tf.Tensor, widths: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Resize each image's own `widths` [batch] of columns to `width`, leaving the padding out."""
    own = tf.cast(widths, tf.float32)[:, None]
    centres = (tf.range(tf.cast(width, tf.float32)) + 0.5) / tf.cast(width, tf.float32)
    x = tf.clip_by_value(centres * own - 0.5, 0, own - 1)  # [batch, width]
    columns = tf.transpose(images, [0, 2, 1, 3])  # whole columns are gathered far faster
    left, right = (
        tf.cast(tf.gather(columns, tf.cast(places, tf.int32), batch_dims=1), tf.float32)
        for places in (tf.floor(x), tf.math.ceil(x))
    )
    mixed = left + (right - left) * (x - tf.floor(x))[..., None, None]
    return tf.transpose(tf.cast(mixed + 0.5, tf.uint8), [0, 2, 1, 3])


def _sample(images: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Bilinear look-up at `y` and `x` [batch, height, width]; beyond an edge, the edge repeats."""
    batch, height, width, _ = tf.unstack(tf.shape(images))
    y = tf.clip_by_value(y, 0, tf.cast(height - 1, tf.float32))
    x = tf.clip_by_value(x, 0, tf.cast(width - 1, tf.float32))
    top, left = tf.cast(y, tf.int32), tf.cast(x, tf.int32)
    down, across = (y - tf.floor(y))[..., None], (x - tf.floor(x))[..., None]

    # One spare row and column, read only with a weight of zero, saves a bounds check per corner.
    flat = tf.reshape(tf.pad(images, [[0, 0], [0, 1], [0, 1], [0, 0]]), [-1, images.shape[-1]])
    row = width + 1
    corner = (tf.range(batch)[:, None, None] * (height + 1) + top) * row + left
    upper, lower = (
        tf.gather(flat, start) * (1 - across) + tf.gather(flat, start + 1) * across
        for start in (corner, corner + row)
    )
    return upper + (lower - upper) * down
