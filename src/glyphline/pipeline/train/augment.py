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
_TILT, _NARROWER = 0.1, 0.15
_LOOSER, _LOOSE_SHARE = 0.85, 0.3  # the most that a margin adds, and the images that get one
_UNEVEN_SHARE, _FADE, _LIGHT = 0.4, 0.8, 0.5
_BLUR_SHARE, _NOISE = 0.25, 0.15  # the noise is a share of the image's own contrast


def augment(images: tf.Tensor, seed: tf.Tensor, strength: float, camera: bool = False) -> tf.Tensor:
    """Distort uint8 [batch, height, width, channels]. The same `seed` [2] gives the same result.

    `camera` adds what differs between photographs: margins, tilt, focus and noise.
    """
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
    pixels = tf.cast(images, tf.float32)
    moved = _photographed(pixels, y, x, seed, strength) if camera else _sample(pixels, y, x)

    # Gamma darkens or lightens the soft edges of strokes, which makes them thicker or thinner.
    inked = 255 * tf.exp(tf.math.log((moved + 1) / 256) * tf.exp(gamma[..., None] * _GAMMA))
    relit = (inked - 128) * (1 + contrast[..., None] * _CONTRAST) + 128
    return tf.saturate_cast(relit + brightness[..., None] * _BRIGHTNESS + 0.5, tf.uint8)


def _photographed(
    images: tf.Tensor, y: tf.Tensor, x: tf.Tensor, seed: tf.Tensor, strength: float
) -> tf.Tensor:
    """Like `_sample`, from further back. That only adds to the image, so no character is lost."""
    batch, height, width, _ = tf.unstack(tf.shape(images))
    *_, choice_seed, light_seed, noise_seed = tf.unstack(tf.random.split(seed, 5))
    loose, margin, narrower, tilt, place, fill, blur, uneven, noise = tf.unstack(
        tf.random.stateless_uniform([9, batch, 1, 1], choice_seed)
    )
    last_y, last_x = tf.cast(height - 1, tf.float32), tf.cast(width - 1, tf.float32)
    margin *= tf.where(loose < _LOOSE_SHARE, strength * _LOOSER, 0.0)
    y, x = y - last_y / 2, x - last_x / 2
    y = y * (1 + margin) + (2 * tilt - 1) * strength * _TILT * last_y * x / (last_x / 2 + 1)
    y += last_y / 2 + (place - 0.5) * margin * last_y / 3
    x = x * (1 + margin) * (1 + narrower**2 * strength * _NARROWER) + last_x / 2

    soft = tf.nn.avg_pool2d(images, 3, 1, "SAME")
    blur = tf.minimum(1.0, strength * tf.nn.relu(1 - blur / _BLUR_SHARE) * 2)[..., None]
    moved = _sample(images + (soft - images) * blur, y, x)

    # Glare and shade: the text fades here and there, under light that is as strong as it was.
    mean, variance = tf.nn.moments(images, [1, 2], keepdims=True)
    coarse = tf.random.stateless_uniform([batch, 2, width // height + 2, 2], light_seed)
    fade, light = tf.split(tf.image.resize(coarse, [height, width]), 2, -1)
    uneven = tf.cast(uneven < _UNEVEN_SHARE, tf.float32)[..., None] * min(1, strength)
    moved += (mean - moved) * uneven * _FADE * tf.sqrt(fade)
    moved += uneven * _LIGHT * tf.sqrt(variance) * (light - 0.5) * 6

    # A margin repeats the edge, or is black, white or of the image's mean colour.
    outside = (tf.abs(y - last_y / 2) > last_y / 2 + 1) | (tf.abs(x - last_x / 2) > last_x / 2 + 1)
    filled = (outside & (fill < 0.6) & (margin > 0))[..., None]
    fill = fill[..., None]
    moved = tf.where(filled, tf.where(fill < 0.2, 0.0, tf.where(fill < 0.4, 255.0, mean)), moved)

    grain = tf.random.stateless_uniform([batch, height, width, 1], noise_seed, -1.7, 1.7)
    moved += grain * (noise[..., None] ** 2 * strength * _NOISE * tf.sqrt(variance))
    return tf.clip_by_value(moved, 0, 255)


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
