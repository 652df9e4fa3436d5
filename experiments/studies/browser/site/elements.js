// Elements are built from text, never from markup, so that nothing typed can become code.
"use strict";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const say = (key, values = {}) => filledIn(TEXTS[key], values);
const filledIn = (text, values) => text.replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
const paragraph = (key, values) => html("p", {}, say(key, values));
const paragraphs = (text) => text.trim().split(/\n\s*\n/).map((each) => html("p", { class: "own" }, each));
const rounded = (value) => Math.round(value * 1000) / 1000 + 0;
const number = (value) => rounded(value).toLocaleString(TEXTS.language);
// NaN unless it is a number. Either mark may be the decimal one, unless it groups thousands as the
// study's language does.
function typedNumber(text) {
  const digits = [...(9876543210).toLocaleString(TEXTS.language, { useGrouping: false })].reverse();
  const plain = [...text.normalize("NFKC")].map((letter) => (digits.includes(letter) ? digits.indexOf(letter) : letter)).join("");
  let spelt = plain.replace(/[\s'’\u066c]/g, "").replace("\u2212", "-").replace("\u066b", ",");
  const group = number(1234567).match(/[.,]/)?.[0];
  if (group && new RegExp(`^[-+]?[1-9]\\d{0,2}(\\${group}\\d{3})+([.,]\\d+)?$`).test(spelt)) spelt = spelt.split(group).join("");
  return /^[-+]?(\d+[.,]?\d*|[.,]\d+)$/.test(spelt) ? Number(spelt.replace(",", ".")) : NaN;
}

const percent = (share, digits = 2) => share.toLocaleString(TEXTS.language, { style: "percent", maximumFractionDigits: digits });

function counted(key, value) {
  const forms = TEXTS[key];
  return filledIn(forms[new Intl.PluralRules(TEXTS.language).select(rounded(value))] ?? forms.other, { n: number(value) });
}

const points = (value) => counted("points", value);
const duration = (value) => counted("seconds", value);

// The second tap of a double tap must not answer whatever the first one brought up. A press in
// another place is meant, however soon it comes.
const [DOUBLE_TAP_MS, DOUBLE_TAP_PIXELS] = [400, 24];
let lastAnswer = { time: -Infinity };
const isByPointer = (event) => event.detail > 0 || event.type === "pointerdown";
const isEcho = (event) =>
  isByPointer(event) && performance.now() - lastAnswer.time < DOUBLE_TAP_MS && Math.hypot(event.clientX - lastAnswer.x, event.clientY - lastAnswer.y) < DOUBLE_TAP_PIXELS;

function noteAnswer(event) {
  if (isByPointer(event)) lastAnswer = { time: performance.now(), x: event.clientX, y: event.clientY };
}

// A button of the task counts as it goes down, as a key does. A screen reader sends only a click.
function taskButton(id, label, keys, pressed) {
  const onpointerdown = (event) => {
    if (event.button === 0 && !isEcho(event)) pressed(event);
  };
  const onclick = (event) => {
    if (event.detail === 0 && !event.pointerType) pressed(event);
  };
  return html("button", { id, onpointerdown, onclick }, label, html("small", {}, keys));
}

// Returns a function that stops listening. A letter goes by its place if the layout is not Latin.
function listen(actions) {
  const heard = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const place = /^[a-z]$/i.test(event.key) ? "" : event.code.replace(/^(Key|Digit)/, "");
    const action = actions[event.key.toLowerCase()] ?? actions[place.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action(event);
  };
  document.addEventListener("keydown", heard);
  return () => document.removeEventListener("keydown", heard);
}

// 0 is A and 1 is B. Which is on the left differs between participants.
const sideAt = (place) => Number((place === "left") === (PLAN.left === "B"));
const placeOf = (side) => (sideAt("left") === side ? "left" : "right");
