// Users' text only ever enters a page as a text node.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** A text's characters, with a mark on those at `places`. */
export function marked(text, places) {
  return [...text].map((symbol, at) => (places.includes(at) ? element("mark", "", symbol) : symbol));
}

/** The JSON of an answer. A refusal is thrown, with its `status`, and its body as `details`. */
export async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer. Start it again, and then try again here.");
  });
  const body = await response.json().catch(() => ({ error: `Refused: ${response.statusText}.` }));
  if (!response.ok) throw Object.assign(new Error(body.error), { details: body, status: response.status });
  return body;
}
