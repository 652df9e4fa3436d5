// The lab's own questions, through jsPsych's survey plugins. Those take markup, so text is escaped.
"use strict";

const MOST_ON_A_PAGE = 8;
const escaped = (text) => text.replace(/[&<>"']/g, (letter) => `&#${letter.charCodeAt(0)};`);
const PLUGIN_FOR = { scale: "jsPsychSurveyLikert", choice: "jsPsychSurveyMultiChoice", number: "jsPsychSurveyText", text: "jsPsychSurveyText" };

// The browser's own messages would be in its language, and not in the study's.
function prepareFields(questions) {
  const form = document.querySelector("#study form");
  form.classList.add("card");
  questions.forEach(({ kind, low }, index) => {
    const field = form.querySelector(`#input-${index}`);
    if (kind === "text") field.maxLength = 2000;
    // Not of type number, which drops a comma or a point as the browser's own language has it.
    if (kind === "number" && low >= 0) field.inputMode = "decimal";
  });
  const advice = (field) => {
    const { kind, low, high } = questions[/^input-(\d+)$/.exec(field.id)?.[1]] ?? {};
    if (kind !== "number") return field.validity.valueMissing ? say("need_answer") : "";
    const isFine = field.value.trim() ? low <= typedNumber(field.value) && typedNumber(field.value) <= high : !field.required;
    return isFine ? "" : say("need_number", { low: number(low), high: number(high) });
  };
  const check = () => [...form.elements].forEach((field) => field.setCustomValidity(advice(field)));
  form.addEventListener("input", check);
  check();
  window.scrollTo(0, 0);
}

// A scale or a choice is answered by its option's number, from 1.
function answerTo({ kind }, index, { response, response_index: chosen }) {
  const given = response[`q${index}`];
  if (String(given).trim() === "") return null;
  return { scale: () => given + 1, choice: () => chosen[index] + 1, number: () => typedNumber(given), text: () => given }[kind]();
}

// A trial for jsPsych and its step's name, for each run of questions that one plugin can ask.
function questionPages(when, log) {
  const pages = [];
  for (const question of STUDY.questions.filter((each) => each.when === when)) {
    const last = pages[pages.length - 1];
    if (last?.length < MOST_ON_A_PAGE && PLUGIN_FOR[last[0].kind] === PLUGIN_FOR[question.kind]) last.push(question);
    else pages.push([question]);
  }
  return pages.map((questions, page) => {
    const step = `questions-${when}-${page + 1}`;
    const asked = questions.map(({ kind, text, required, options = [] }, index) => ({
      name: `q${index}`,
      prompt: escaped(text),
      required,
      ...{ scale: { labels: options.map(escaped) }, choice: { options: options.map(escaped) }, text: { rows: 3 } }[kind],
    }));
    const answers = (data) => Object.fromEntries(questions.map((each, index) => [each.name, answerTo(each, index, data)]));
    const trial = {
      type: window[PLUGIN_FOR[questions[0].kind]],
      questions: asked,
      button_label: escaped(say("next")),
      on_load: () => prepareFields(questions),
      on_finish: (data) => log.add(step, { answers: answers(data) }),
    };
    return [step, trial];
  });
}
