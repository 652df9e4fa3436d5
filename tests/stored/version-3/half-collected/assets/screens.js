// The screens around the trials, and the wording that follows from a condition's rules.
"use strict";

// Resolves to the id of the button that was pressed.
function showScreen(display, title, content, buttons = { next: "Continue" }) {
  return new Promise((resolve) => {
    const row = Object.entries(buttons).map(([id, label], index) =>
      html("button", { id, class: index ? "" : "main", onclick: () => resolve(id) }, label),
    );
    display.replaceChildren(
      html("div", { class: "card" }, html("h1", {}, title), content, html("div", { class: "buttons" }, row)),
    );
    window.scrollTo(0, 0);
  });
}

class ScreensPlugin {
  static info = { name: "hetevidence-screens", version: "1.0.0", parameters: { show: { type: jsPsychModule.ParameterType.FUNCTION } }, data: {} };

  async trial(display, { show }) {
    await show(display);
  }
}

function cluesInWords(rules) {
  const told = !STUDY.show_weights
    ? "You will have to learn which favours which side."
    : rules.varies
      ? "Those further out below are stronger clues."
      : "The number below each says how sure that one clue would make you, from even odds.";
  return {
    shapes: `The clues are shapes. ${told}`,
    beads: `The clues are beads. ${told}`,
    scale: "Each clue is a dot on a line. Dots tend to fall on the correct side of the middle; the further out, the stronger the clue.",
    tokens: `Each clue is one of ${rules.deadline} tokens jumping left or right at random. The correct side is the one that will end up with more.`,
  }[rules.picture];
}

function rulesInWords(rules) {
  const bySide = (amount) => {
    const [left, right] = ["left", "right"].map((place) => amount(sideAt(place)));
    return left === right ? points(left) : `${points(left)} on the left, and ${number(right)} on the right`;
  };
  const prices = rules.price.slice(0, rules.deadline ?? undefined);
  const [lowest, highest] = [Math.min(...prices), Math.max(...prices)];
  const afterError = rules.waits && rules.waits[0][1] - rules.waits[0][0];
  const likelier = Number(rules.priorB > 0.5);
  return [
    `A correct choice wins ${bySide((side) => rules.pay[side][side])}.`,
    rules.pay[2][0] ? `A wrong choice loses ${bySide((side) => -rules.pay[side][1 - side])}.` : "A wrong choice wins nothing.",
    highest <= 0 ? "Clues cost no points." : lowest === highest ? `Each clue costs ${points(lowest)}.` : "The price of a clue changes during a round. It is shown at the top.",
    rules.sampleSeconds ? `A new clue comes every ${number(rules.sampleSeconds)} seconds, until you choose.` : "You ask for each clue.",
    rules.fewest > 0 && `You can choose once you have seen ${rules.fewest}.`,
    rules.deadline !== null && `A round has at most ${rules.deadline} clues.` + (rules.sampleSeconds && rules.timesOut ? " If you have not chosen by the end, it counts as wrong." : ""),
    rules.priorB !== 0.5 && `The ${placeOf(likelier)} side is correct in ${percent(likelier ? rules.priorB : 1 - rules.priorB)} of rounds.`,
    rules.hazard > 0 && `Between clues, the correct side switches ${percent(rules.hazard)} of the time. What counts is the side when you choose.`,
    rules.varies && "Clues are more reliable at some times than at others.",
    rules.blockSeconds && `A block lasts ${number(rules.blockSeconds)} seconds, so quicker rounds mean more of them.`,
    afterError > 0 && `A wrong choice adds a wait of ${number(afterError)} seconds.`,
  ].filter(Boolean);
}

const rulesList = (rules) => html("ul", {}, rulesInWords(rules).map((text) => html("li", {}, text)));

function explanation(rules) {
  const example = { tokens: [1, 0, 1], scale: [0.35 * rules.scale] }[rules.picture];
  const drawn = example && latestPicture(example, rules);
  drawn?.classList.add("example");
  return [html("p", {}, cluesInWords(rules)), drawn, legend(rules)];
}

async function instructions(display, rules) {
  const differ = Object.keys(STUDY.conditions).length > 1 && "The rules differ between blocks, and are shown before each. These are the first.";
  do {
    await showScreen(display, "How it works", [...paragraphs(TEXTS.instructions), ...explanation(rules)]);
  } while ((await showScreen(display, "Points", [differ && html("p", {}, differ), rulesList(rules)], { next: "Continue", back: "Back" })) === "back");
}

function questions(rules) {
  const strongest = rules.weights?.indexOf(Math.max(...rules.weights));
  const seen = { tokens: [1], scale: [0.6 * rules.scale] }[rules.picture] ?? (STUDY.show_weights && [strongest]);
  const win = rules.pay[sideAt("left")][sideAt("left")];
  const amounts = (right, ...others) => [...new Set([right, ...others])].sort((a, b) => a - b).map(points);
  return [
    seen && { ask: ["Which side does this clue favour? ", latestPicture(seen, rules)], options: ["left", "right"], right: placeOf(1) },
    !rules.weights?.some((weight) => Math.abs(weight) > 11) && { ask: ["Can a clue point to the wrong side?"], options: ["yes", "no"], right: "yes" },
    { ask: ["What does the first clue cost?"], options: amounts(rules.price[0], 0, 2 * rules.price[0] + 1, 5 * rules.price[0] + 5), right: points(rules.price[0]) },
    { ask: ["What does a correct choice of left win, before the cost of clues?"], options: amounts(win, win / 2, 2 * win + (win ? 0 : 10)), right: points(win) },
  ].filter(Boolean);
}

// Resolves to the number of attempts that it took.
async function comprehensionCheck(display, rules) {
  for (let attempts = 1; ; attempts++) {
    const asked = questions(rules);
    const form = html(
      "form",
      {},
      asked.map(({ ask, options }, index) =>
        html("fieldset", {}, html("legend", {}, ask), options.map((value) => html("label", {}, html("input", { type: "radio", name: `q${index}`, value, required: "" }), ` ${value}`))),
      ),
    );
    do await showScreen(display, "A quick check", [legend(rules), html("p"), form]);
    while (!form.reportValidity());
    if (asked.every(({ right }, index) => form.elements[`q${index}`].value === right)) return attempts;
    await showScreen(display, "Not quite", html("p", { class: "warning" }, "At least one answer was wrong. Please read the instructions again."));
    await instructions(display, rules);
  }
}

async function askForIdentity(display) {
  const field = html("input", { type: "text", id: "participant", maxlength: 200, autocomplete: "off" });
  const label = html("label", {}, "Please enter the participant code that you were given. Do not enter your name.", field);
  field.onkeydown = (event) => event.key === "Enter" && document.getElementById("next").click();
  do {
    const pressed = showScreen(display, TEXTS.title, label);
    field.focus();
    await pressed;
  } while (!field.value.trim());
  return field.value.trim();
}

async function farewell(display, log) {
  history.replaceState(null, ""); // so that a reload is the next participant's
  const content = [...paragraphs(TEXTS.debrief), !log.partial && html("p", {}, html("b", {}, `You scored ${points(log.score)}.`))];
  const note = (text) => [...content, html("p", { id: "ending", class: "soft" }, text)];
  for (let waited = 0; log.host.send && !log.allSent; waited++) {
    if (waited === 0) showScreen(display, "Saving…", note("Please keep this window open."), {});
    if (waited === 50) offerDownload("Your answers have not all been sent. Please download them, and give the file to the researcher.");
    await pause(100);
  }
  if (!log.host.send) return offerDownload("Please download your answers, and send the file to the researcher.");
  const address = STUDY.completion_url;
  const leaves = address || log.host.leave;
  await showScreen(display, "All done", note(`Your answers are saved.${leaves ? "" : " You may close this window."}`), leaves ? { leave: "Finish" } : {});
  if (log.host.leave) log.host.leave(address);
  else location.assign(address);

  async function offerDownload(text) {
    const buttons = { download: "Download my answers", ...(STUDY.completion_url ? { leave: "Finish" } : {}) };
    while ((await showScreen(display, "One last step", note(text), buttons)) === "download") log.download();
    location.assign(STUDY.completion_url);
  }
}
