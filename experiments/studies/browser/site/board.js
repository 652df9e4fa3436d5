// Boxes or cards to click, and the trial of an active task, in which each card is a source.
"use strict";

const CHOICE_KEYS = (count) => (count === 2 ? "fj" : "qwertyuiop");
// The choices' numbers in their order on the screen, which is reversed for half the participants.
const choicesInOrder = (rules) => (PLAN.left === "A" ? [...rules.choices.keys()] : [...rules.choices.keys()].reverse());

// Its buttons last for the whole trial, so that they keep the keyboard's focus.
class Board {
  constructor(labels, keys, pressed) {
    this.faces = labels.map(() => html("span", { class: "face" }));
    this.buttons = labels.map((label, place) => taskButton(`source-${place + 1}`, [html("span", { class: "name" }, label), this.faces[place]], keys[place], (event) => pressed(place, event)));
    this.element = html("div", { class: "board" }, this.buttons);
    this.element.style.setProperty("--columns", labels.length < 4 ? labels.length : Math.ceil(Math.sqrt(labels.length)));
  }

  show(place, pictures, isOpen) {
    this.faces[place].replaceChildren(...pictures);
    this.buttons[place].setAttribute("aria-disabled", !isOpen);
  }
}

class ActiveTrialPlugin extends TrialPlugin {
  layOut(display) {
    const { rules } = this;
    const keys = CHOICE_KEYS(rules.choices.length);
    const digits = rules.sources.map((_, place) => rules.sources.length < 10 && number(place + 1));
    this.board = new Board(rules.sources.map(({ name }) => name), digits, (source) => this.look?.(source));
    this.prices = this.board.buttons.map((button) => button.insertBefore(html("small"), button.lastChild));
    const choose = (choice) => (event) => this.choose?.(choice, event);
    const order = choicesInOrder(rules);
    this.keys = Object.fromEntries([
      ...digits.flatMap((digit, source) => (digit ? [[source + 1, () => this.look(source)]] : [])),
      ...order.slice(0, keys.length).map((choice, place) => [keys[place], choose(choice)]),
    ]);
    const buttons = order.map((choice, place) => taskButton(`choice-${choice + 1}`, rules.choices[choice], keys[place]?.toUpperCase(), choose(choice)));
    this.arrange(display, html("div", { class: "controls choices" }, buttons));
  }

  costOf({ looks }) {
    return looks.reduce((sum, source, step) => sum + this.rules.sources[source].price[step], 0);
  }

  scored(result) {
    const cost = this.costOf(result);
    return this.recorded(result, cost, this.rules.pay[result.response][this.planned.target] - cost, result.rt);
  }

  prospects(trial) {
    return { spent: this.rules.sources.some(({ price }) => price.some(Boolean)) && number(this.costOf(trial)) };
  }

  // The n-th look at a source shows the n-th stimulus that was planned for it.
  sampleAndChoose(earlier) {
    const { rules, planned, log, focus } = this;
    const seconds = () => (performance.now() - this.began) / 1000;
    const { looks = planned.sources.slice(0, rules.fewest), onsets = looks.map(() => 0) } = earlier ?? {};
    const [restarted, absences] = [Boolean(earlier), focus.losses];
    const plannedFor = (source) => planned.stimuli.filter((_, entry) => planned.sources[entry] === source);
    const times = (source, before = looks.length) => looks.slice(0, before).filter((each) => each === source).length;
    const soFar = () => ({ trial: planned.trial, samples: looks.length, rt: seconds(), looks, onsets });
    const isOpen = (source) => looks.length < rules.deadline && times(source) < rules.sources[source].uses;
    const show = () => {
      rules.sources.forEach(({ price }, source) => {
        const pictures = plannedFor(source).slice(0, times(source)).map((each) => latestPicture([each], rules));
        if (source === looks.at(-1)) pictures.at(-1).style.animation = "appear .07s steps(1)";
        this.board.show(source, STUDY.keep_shown ? pictures : pictures.slice(-1), isOpen(source));
        if (price.some(Boolean)) this.prices[source].textContent = isOpen(source) ? points(price[looks.length]) : "\u00a0";
      });
      this.hint.textContent = looks.length < rules.deadline ? "\u00a0" : say("must_choose");
      this.draw(soFar(), this.board.element, this.hint);
    };

    return new Promise((resolve) => {
      this.look = (source) => {
        if (!isOpen(source)) return;
        looks.push(source);
        onsets.push(rounded(seconds()));
        log.underWay = soFar();
        show();
      };
      this.choose = (response, event) => {
        noteAnswer(event);
        stopListening();
        this.look = this.choose = null;
        const shown = looks.map((source, step) => plannedFor(source)[times(source, step)]);
        resolve({ ...soFar(), response, shown, restarted, lost_focus: focus.losses > absences });
      };
      const stopListening = listen(this.keys);
      show();
    });
  }

  verdict() {
    const pays = this.rules.pay.map((byState) => byState[this.planned.target]);
    const best = this.rules.choices.filter((_, choice) => pays[choice] === Math.max(...pays));
    return [html("h1", { id: "feedback" }, say("board_best", { names: best.join(", ") }))];
  }
}

function boardRulesInWords(rules) {
  const costs = rules.sources.map(({ price }) => price.slice(rules.fewest, rules.deadline));
  const priced = (name, prices) =>
    new Set(prices).size > 1 ? say("board_price_changes", { name }) : say("board_costs", { name, amount: points(prices[0] ?? 0) });
  const isAlike = new Set(costs.flat()).size < 2;
  const limited = rules.sources.filter(({ uses }) => uses < rules.deadline);
  const once = limited.length === rules.sources.length && limited.every(({ uses }) => uses === 1);
  const pays = rules.pay.flat();
  return [
    say("board_pays", { least: points(pays.reduce((a, b) => Math.min(a, b))), most: points(pays.reduce((a, b) => Math.max(a, b))) }),
    ...(isAlike ? [costs[0][0] ? say("clues_cost", { amount: points(costs[0][0]) }) : say("clues_free")] : rules.sources.map(({ name }, source) => priced(name, costs[source]))),
    ...(once ? [say("board_once")] : limited.map(({ name, uses }) => say("board_uses", { name, n: number(uses) }))),
    rules.fewest > 0 && say("board_given", { n: number(rules.fewest) }),
    say("most", { n: number(rules.deadline) }),
    say("board_keys"),
  ];
}

// A column a hidden state: how often it comes, what each choice then pays, and what each source shows.
function statesTable(rules) {
  if (!rules.states) return null;
  const order = choicesInOrder(rules);
  const shows = (chances) => chances.map((each, stimulus) => each > 0 && html("figure", {}, latestPicture([stimulus], rules), percent(each, 0)));
  const sources = STUDY.show_weights ? rules.sources : [];
  const row = (head, tag, ofState) => html("tr", {}, html("th", {}, head), rules.states.map((state, index) => html(tag, {}, ofState(state, index))));
  const rows = [
    row(say("board_state"), "th", ({ name, prior }) => `${name} (${percent(prior, 0)})`),
    ...order.map((choice) => row(say("board_choice_pays", { name: rules.choices[choice] }), "td", (_, index) => number(rules.pay[choice][index]))),
    ...sources.map(({ name }, source) => row(say("board_source_shows", { name }), "td", (state) => shows(state.shows[source]))),
  ];
  return html("div", { class: "states" }, html("table", {}, rows));
}

function boardQuestions(rules) {
  const [{ name, price }] = rules.sources;
  const [cost, most] = [price[rules.fewest], rules.deadline];
  return [
    { ask: [say("board_first_costs", { name })], options: amounts(cost, 0, 2 * cost + 1, 5 * cost + 5), right: points(cost) },
    { ask: [say("board_most_clues")], options: [most, most + 2, 2 * most + 5].map(number), right: number(most) },
  ];
}
