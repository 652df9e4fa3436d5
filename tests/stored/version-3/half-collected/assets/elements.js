// Elements are built from text, never from markup, so that nothing typed can become code.
"use strict";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const paragraphs = (texts) => texts.map((text) => html("p", {}, text));
const number = (value) => (Math.round(value * 100) / 100 + 0).toLocaleString("en");
const points = (value) => `${number(value)} point${Math.abs(value) === 1 ? "" : "s"}`;
const percent = (share) => `${number(100 * share)}%`;

// 0 is A and 1 is B. Which is on the left differs between participants.
const sideAt = (place) => Number((place === "left") === (PLAN.left === "B"));
const placeOf = (side) => (sideAt("left") === side ? "left" : "right");
