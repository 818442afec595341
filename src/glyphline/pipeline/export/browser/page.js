import { $ } from "./dom.js";
import { takeImages } from "./drop.js";
import { loadReader } from "./glyphline.js";

try {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs").catch(() => {
    throw new Error("Run `npm install` in this page's folder.");
  });
  const reader = await loadReader(ort, "./");
  $("status").textContent = "The model runs in this page. No image leaves it.";
  takeImages(async (file) => {
    const all = await reader.readAll(file);
    return all.length ? all : [await reader.read(file)]; // which says why there is none
  });
} catch (error) {
  Object.assign($("status"), { className: "error", textContent: `The model could not be loaded. ${error.message ?? error}` });
}
