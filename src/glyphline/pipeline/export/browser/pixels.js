// From an image to the pixels that the network was trained on. A canvas resizes differently in each
// browser, so this does what Pillow does. An image is { data, width, height, channels }.

export async function decode(source, channels) {
  const bitmap = await createImageBitmap(source, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error("This file cannot be read as an image.");
  });
  const { width, height } = bitmap;
  const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.drawImage(bitmap, 0, 0);
  bitmap.close();
  return withChannels({ data: canvas.getImageData(0, 0, width, height).data, width, height, channels: 4 }, channels);
}

/** Grey or RGB, from RGB or RGBA. */
export function withChannels({ data, width, height, channels: own }, channels) {
  const grey = (at) => (19595 * data[at] + 38470 * data[at + 1] + 7471 * data[at + 2] + 32768) >> 16;
  const value = channels === 1 ? grey : (at, channel) => data[at + channel];
  return made(width, height, channels, (x, y, channel) => value(own * (y * width + x), channel));
}

export function made(width, height, channels, value) {
  const data = new Uint8Array(width * height * channels);
  for (let y = 0, at = 0; y < height; y++)
    for (let x = 0; x < width; x++) for (let c = 0; c < channels; c++) data[at++] = value(x, y, c);
  return { data, width, height, channels };
}

const pixel = (image, x, y, c) => image.data[(y * image.width + x) * image.channels + c];

/** A quarter turn, anticlockwise. */
export const turned = (image) =>
  made(image.height, image.width, image.channels, (x, y, c) => pixel(image, image.width - 1 - y, x, c));

export const cropped = (image, left, top, width, height) =>
  made(width, height, image.channels, (x, y, c) => pixel(image, left + x, top + y, c));

const nearest = (image, x, y, c) =>
  pixel(image, Math.min(Math.max(x, 0), image.width - 1), Math.min(Math.max(y, 0), image.height - 1), c);

export const halved = (image) =>
  made(Math.ceil(image.width / 2), Math.ceil(image.height / 2), image.channels, (x, y, c) => {
    const row = (at) => nearest(image, 2 * x, at, c) + nearest(image, 2 * x + 1, at, c);
    return (row(2 * y) + row(2 * y + 1) + 2) >> 2;
  });

/** Bilinear. From `origin`, each new column lies `across` and each new row `down` in the image. */
export const warped = (image, width, height, origin, across, down, fill) =>
  made(width, height, image.channels, (column, row, c) => {
    const x = origin[0] + (column + 0.5) * across[0] + (row + 0.5) * down[0];
    const y = origin[1] + (column + 0.5) * across[1] + (row + 0.5) * down[1];
    if (x < 0 || y < 0 || x >= image.width || y >= image.height) return fill;
    const [left, top] = [Math.floor(x - 0.5), Math.floor(y - 0.5)];
    const mixed = (first, second, share) => first + (second - first) * share;
    const line = (at) => mixed(nearest(image, left, at, c), nearest(image, left + 1, at, c), x - 0.5 - left);
    return mixed(line(top), line(top + 1), y - 0.5 - top);
  });

/** Halves go to the even number, as in Python. */
export const rounded = (value) => (value % 2 === 0.5 ? Math.floor(value) : Math.round(value));

/** Bilinear, over all the pixels that each new one covers. `cut` is lost above and below. */
export function resized(image, width, height, cut = 0) {
  const across = taps(image.width, 0, width);
  const down = taps(image.height, cut * image.height, height);
  const sum = ({ first, weights }, value) =>
    Math.min(255, weights.reduce((total, weight, at) => total + weight * value(first + at), 0.5));
  const rows = made(width, image.height, image.channels, (x, y, c) => sum(across[x], (at) => pixel(image, at, y, c)));
  return made(width, height, image.channels, (x, y, c) => sum(down[y], (at) => pixel(rows, x, at, c)));
}

function taps(size, cut, count) {
  const scale = (size - 2 * cut) / count;
  const reach = Math.max(1, scale);
  return Array.from({ length: count }, (_, at) => {
    const centre = cut + (at + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - reach + 0.5));
    const length = Math.min(size, Math.trunc(centre + reach + 0.5)) - first;
    const weights = Array.from({ length }, (_, i) => Math.max(0, 1 - Math.abs(first + i + 0.5 - centre) / reach));
    const total = weights.reduce((a, b) => a + b);
    return { first, weights: weights.map((weight) => weight / total) };
  });
}

/** Without padding of one colour, or of the repeated edge, if all four sides have some. */
export function unpadded(image) {
  const { width, height, channels } = image;
  const repeats = (lines, length, value) => {
    for (let line = 1; line < lines; line++) {
      let [total, peak] = [0, 0];
      for (let at = 0; at < length; at++)
        for (let c = 0; c < channels; c++) {
          const apart = Math.abs(value(line, at, c) - value(0, at, c));
          [total, peak] = [total + apart, Math.max(peak, apart)];
        }
      if (total > 0.5 * length * channels || peak > 16) return line;
    }
    return lines;
  };
  const top = repeats(height, width, (y, x, c) => pixel(image, x, y, c));
  const bottom = repeats(height, width, (y, x, c) => pixel(image, x, height - 1 - y, c));
  const left = repeats(width, height, (x, y, c) => pixel(image, x, y, c));
  const right = repeats(width, height, (x, y, c) => pixel(image, width - 1 - x, y, c));
  const inside = [width - left - right, height - top - bottom];
  if (Math.min(top, bottom, left, right, ...inside) < Math.max(2, 0.06 * height)) return image;
  return cropped(image, left, top, ...inside);
}

/** The standard deviation of the channel that varies most. */
export function contrast({ data, channels }) {
  const count = data.length / channels;
  const spread = (_, channel) => {
    let [sum, squares] = [0, 0];
    for (let at = channel; at < data.length; at += channels) [sum, squares] = [sum + data[at], squares + data[at] ** 2];
    return Math.sqrt(Math.max(0, squares / count - (sum / count) ** 2));
  };
  return Math.max(...Array.from({ length: channels }, spread));
}
