// The screens before and between the trials.
"use strict";

// `buttons` has a phrase for each id. Resolves to the id of the one that was pressed.
function showScreen(display, title, content, buttons = { next: "next" }) {
  return new Promise((resolve) => {
    const row = Object.entries(buttons).map(([id, phrase], index) => {
      const onclick = (event) => {
        if (isEcho(event)) return;
        noteAnswer(event);
        resolve(id);
      };
      return html("button", { id, class: index ? "" : "main", onclick }, say(phrase));
    });
    const heading = html("h1", { tabindex: -1 }, title);
    display.replaceChildren(html("div", { class: "card" }, heading, content, html("div", { class: "buttons" }, row)));
    heading.focus();
    window.scrollTo(0, 0);
  });
}

class ScreensPlugin {
  static info = { name: "hetevidence-screens", version: "2.0.0", parameters: { show: { type: jsPsychModule.ParameterType.FUNCTION } }, data: {} };

  async trial(display, { show }) {
    await show(display);
  }
}

const tidiedCode = (text) => (text ?? "").replace(/[\s\x00-\x1f]+/g, " ").trim().normalize().slice(0, 200);

async function askForCode(display) {
  const onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) document.getElementById("next").click();
  };
  const field = html("input", { type: "text", id: "participant", maxlength: 200, autocomplete: "off", autocapitalize: "none", spellcheck: false, onkeydown });
  do {
    const pressed = showScreen(display, say("title"), html("label", {}, say("ask_code"), field));
    field.focus();
    await pressed;
  } while (!tidiedCode(field.value));
  return tidiedCode(field.value);
}

async function instructions(display, rules) {
  const differ = Object.keys(STUDY.conditions).length > 1 && paragraph("rules_will_differ");
  do {
    await showScreen(display, say("how_it_works"), [...paragraphs(TEXTS.instructions), ...explanation(rules)]);
  } while ((await showScreen(display, say("the_rules"), [differ, rulesList(rules)], { next: "next", back: "back" })) === "back");
}

// Each wrong attempt is a step of its own, so a reload does not give it back.
async function comprehensionCheck(display, rules, log) {
  for (let attempts = 1; attempts <= STUDY.check_attempts; attempts++) {
    if (log.has(`attempt-${attempts}`)) continue;
    const asked = questionsOn(rules);
    const option = (index) => (value) => html("label", {}, html("input", { type: "radio", name: `q${index}`, value }), ` ${value}`);
    const form = html("form", {}, asked.map(({ ask, options }, index) => html("fieldset", {}, html("legend", {}, ask), options.map(option(index)))));
    const given = () => asked.map((_, index) => form.elements[`q${index}`].value);
    const told = [...paragraphs(TEXTS.instructions), ...explanation(rules).slice(0, 2), rulesList(rules)];
    const again = html("details", {}, html("summary", { id: "reread" }, say("how_it_works")), told);
    let note = html("p", { class: "soft" }, say("attempts_left", { n: number(STUDY.check_attempts - attempts + 1) }));
    do {
      await showScreen(display, say("check"), [again, legend(rules), html("p"), form, note]);
      note = html("p", { class: "warning", role: "alert" }, say("answer_all"));
    } while (given().includes(""));
    if (asked.every(({ right }, index) => given()[index] === right)) return log.add("check", { attempts });
    log.add(`attempt-${attempts}`, { given: given() });
    if (attempts === STUDY.check_attempts) break;
    await showScreen(display, say("not_quite"), html("p", { class: "warning" }, say("read_again")));
    await instructions(display, rules);
  }
  log.add("failed", { attempts: STUDY.check_attempts });
}
