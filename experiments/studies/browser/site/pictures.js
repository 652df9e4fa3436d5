// Stimuli differ in form or place, and never by colour alone.
"use strict";

const DARK = "#0b5d96";

function star(corners, inner, turn = 0) {
  const count = inner ? 2 * corners : corners;
  const vertices = Array.from({ length: count }, (_, index) => {
    const angle = (2 * Math.PI * index) / count + turn;
    const radius = inner && index % 2 ? inner : 44;
    return `${radius * Math.sin(angle)},${-radius * Math.cos(angle)}`;
  });
  return `M${vertices.join("L")}Z`;
}

const disc = (radius) => `M0,${-radius}a${radius},${radius} 0 1 0 .01,0Z`;
// None is an arrow or is lopsided, which would suggest a side.
const SHAPES = [
  ["circle", disc(38)],
  ["square", star(4, 0, Math.PI / 4)],
  ["triangle", star(3)],
  ["star", star(5, 19)],
  ["cross", "M-13,-40h26v27h27v26h-27v27h-26v-27h-27v-26h27Z"],
  ["diamond", "M0,-44L28,0L0,44L-28,0Z"],
  ["ring", disc(40) + disc(22)],
  ["hourglass", "M-32,-38h64L6,0L32,38h-64L-6,0Z"],
  ["dome", "M-42,20a42,42 0 0 1 84,0Z"],
  ["sun", star(10, 27)],
  ["bar", "M-44,-12h88v24h-88Z"],
  ["frame", "M-36,-36h72v72h-72ZM-20,-20h40v40h-40Z"],
];

const picture = (name, box, ...parts) =>
  svg("svg", { viewBox: box, role: "img", "aria-label": name }, ...parts);

function shape(stimulus) {
  const [name, outline] = SHAPES[PLAN.shapes[stimulus]];
  return picture(say(name), "-50 -50 100 100", svg("path", { d: outline, fill: DARK, "fill-rule": "evenodd" }));
}

function bead(stimulus) {
  const isDark = PLAN.shapes[stimulus] < PLAN.shapes[1 - stimulus];
  const body = { r: 38, fill: isDark ? DARK : "#f5c04a", stroke: "#1c2530", "stroke-width": 2 };
  const stripes = svg("path", { d: "M-34,-17h68M-38,0h76M-34,17h68", stroke: "#1c2530", "stroke-width": 5 });
  return picture(say(isDark ? "plain_bead" : "striped_bead"), "-50 -50 100 100", svg("circle", body), !isDark && stripes);
}

function arrow(side) {
  const place = placeOf(side);
  const tip = place === "left" ? -38 : 38;
  return picture(say(`${place}_side`), "-50 -50 100 100", svg("path", { d: `M${tip},0L${-tip},-38v76Z`, fill: place === "left" ? DARK : "#b34700" }));
}

const label = (stimulus) => html("span", { class: "label" }, STUDY.labels[stimulus]);

function marker(value, rules) {
  const towardsB = Math.max(-1, Math.min(1, value / rules.scale));
  const x = 200 * towardsB * (placeOf(1) === "right" ? 1 : -1);
  return picture(
    say(x < 0 ? "dot_left" : "dot_right", { share: percent(Math.abs(x / 200), 0) }),
    "-220 -50 440 100",
    svg("path", { d: "M-200,0h400M0,-32v64M-200,-10v20M200,-10v20", stroke: "#566270", "stroke-width": 2 }),
    svg("circle", { cx: x, r: 13, fill: DARK }),
  );
}

function tokens(seen, rules) {
  const count = (place) => seen.filter((jump) => jump === sideAt(place)).length;
  const heaps = [count("left"), rules.deadline - seen.length, count("right")];
  const gap = 50 / Math.sqrt(rules.deadline + 1);
  const parts = heaps.flatMap((heap, place) => [
    svg("circle", { cx: 140 * (place - 1), r: 62, fill: "none", stroke: "#566270", "stroke-width": 2 }),
    // A sunflower's spiral packs any number evenly.
    ...Array.from({ length: heap }, (_, index) => {
      const [radius, angle] = [gap * Math.sqrt(index + 0.5), 2.4 * index];
      const [cx, cy] = [140 * (place - 1) + radius * Math.cos(angle), radius * Math.sin(angle)];
      return svg("circle", { cx, cy, r: 0.6 * gap, fill: DARK });
    }),
  ]);
  return picture(say("heaps", { left: number(heaps[0]), right: number(heaps[2]) }), "-210 -70 420 140", ...parts);
}

// What is on the screen once these stimuli have been seen. A blank is null.
function latestPicture(seen, rules) {
  const latest = seen[seen.length - 1] ?? null;
  if (rules.picture === "tokens") return tokens(seen.filter((jump) => jump !== null), rules);
  if (latest === null) return picture(say("nothing"), "-50 -50 100 100", svg("circle", { r: 3, fill: "#566270" }));
  return { shapes: shape, beads: bead, scale: marker, boxes: arrow, labels: label }[rules.picture](latest, rules);
}

// Twenty beads show a jar's share to within 2.5%, and the number beside it gives it exactly.
function jar(chances) {
  const plain = Number(PLAN.shapes[1] < PLAN.shapes[0]);
  const beads = Array.from({ length: 20 }, (_, index) => {
    const each = bead(index < Math.round(20 * chances[plain]) ? plain : 1 - plain);
    const [x, y] = [10 + 20 * (index % 5), 94 - 20 * Math.floor(index / 5)];
    return fill(each, { x, y, width: 20, height: 20, "aria-hidden": true }, []);
  });
  const glass = svg("path", { d: "M30,4h60v12q25,4 25,22v70q0,10 -10,10h-90q-10,0 -10,-10v-70q0,-18 25,-22Z", fill: "none", stroke: "#566270", "stroke-width": 3 });
  return picture(say("jar", { share: percent(chances[plain]) }), "0 0 120 122", glass, ...beads);
}

function jars(rules) {
  const group = (place) => {
    const chances = rules.jars[sideAt(place)];
    const shares = chances.map((each, stimulus) => html("figure", {}, bead(stimulus), html("figcaption", {}, percent(each))));
    return html("div", {}, html("h2", {}, say(`${place}_jar`)), html("span", { class: "jar" }, jar(chances)), shares);
  };
  return html("div", { class: "legend" }, group("left"), group("right"));
}

// Which stimuli favour each side, strongest outermost.
function legend(rules) {
  if (rules.sources) return statesTable(rules);
  if (rules.jars) return jars(rules);
  if (!STUDY.show_weights || !["shapes", "beads"].includes(rules.picture)) return null;
  const towardsRight = rules.weights.map((weight) => (placeOf(1) === "right" ? weight : -weight));
  const inOrder = [...towardsRight.keys()].sort((a, b) => towardsRight[a] - towardsRight[b]);
  const group = (title, sign) => {
    const members = inOrder.filter((each) => Math.sign(Math.round(1e9 * towardsRight[each])) === sign);
    const figures = members.map((each) => {
      const sure = 1 / (1 + 10 ** -Math.abs(towardsRight[each]));
      return html("figure", {}, latestPicture([each], rules), !rules.varies && html("figcaption", {}, percent(sure, 0)));
    });
    return members.length > 0 && html("div", {}, html("h2", {}, say(title)), figures);
  };
  return html("div", { class: "legend" }, group("favour_left", -1), group("favour_neither", 0), group("favour_right", 1));
}
