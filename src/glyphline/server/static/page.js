import { $, request } from "./dom.js";
import { takeImages } from "./drop.js";

takeImages(async (file) => {
  if (!$("locked").hidden && !$("token").value) throw new Error("Enter the server's token above.");
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  return (await request("read?characters=true&all=true", { method: "POST", body: file, headers })).all;
});
$("token").value = new URLSearchParams(location.search).get("token") ?? "";
$("locked").hidden = !(await request("openapi.json")).components.securitySchemes;
