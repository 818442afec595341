import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { $ } from "./dom.js";
import { takeImages } from "./drop.js";
import { loadReader } from "./glyphline.js";

const reader = await loadReader(ort, "./");
$("status").textContent = "The model runs in this page. No image leaves it.";
takeImages((file) => reader.readAll(file));
