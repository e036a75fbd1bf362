// @ts-check
// Pictures. As an image, an SVG runs no script and loads nothing.

import { request } from "./api.js";
import { h, size } from "./dom.js";

/** @param {string} path */
export function isPicture(path) {
  return /\.(png|jpe?g|gif|webp|avif|bmp|ico|svg)$/i.test(path);
}

/**
 * Returns a word that changes when the bytes at an address do.
 * @param {string} url
 */
export async function fingerprint(url) {
  const bytes = await (await request(url)).arrayBuffer();
  return { digest: new BigUint64Array(await crypto.subtle.digest("SHA-256", bytes))[0].toString(36), length: bytes.byteLength };
}

/**
 * @param {string} url The address of its bytes.
 * @param {string} caption
 * @param {string} version Tells it from earlier pictures at that address, which the browser remembers.
 * @param {number} [length]
 */
export function picture(url, caption, version, length) {
  const facts = h("span.faint");
  const image = Object.assign(new Image(), { src: `image/${url}&version=${encodeURIComponent(version)}`, alt: caption });
  image.addEventListener("load", () => facts.append(` · ${image.naturalWidth} × ${image.naturalHeight}`, length ? ` · ${size(length)}` : ""));
  image.addEventListener("error", () => image.replaceWith(h("p.faint", "It cannot be shown as a picture.")));
  return h("figure", h("figcaption", caption, facts), image);
}
