// What a participant is told. It is made from the task's own numbers, so the two cannot differ.
"use strict";

function cluesInWords(rules) {
  if (rules.jars) return say("clues_jars");
  if (rules.picture === "scale") return say("clues_scale");
  if (rules.picture === "boxes") return say("boxes_clues", { n: number(rules.deadline) });
  if (rules.picture === "tokens") return say("clues_tokens", { n: number(rules.deadline) });
  const told = !STUDY.show_weights ? "weights_hidden" : rules.varies ? "weights_in_order" : "weights_as_numbers";
  return `${say(`clues_${rules.picture}`)} ${say(told)}`;
}

function payInWords(rules) {
  const bySide = (amount) => {
    const [left, right] = ["left", "right"].map((place) => points(amount(sideAt(place))));
    return left === right ? left : say("by_side", { left, right });
  };
  const forError = (side) => rules.pay[side][1 - side];
  const [least, most] = [Math.min, Math.max].map((pick) => pick(forError(0), forError(1)));
  let wrong = say(least < 0 ? "wrong_changes" : "wrong_wins", { amount: bySide(forError) });
  if (most <= 0) wrong = least < 0 ? say("wrong_loses", { amount: bySide((side) => -forError(side)) }) : say("wrong_wins_nothing");
  const prices = rules.price.slice(0, rules.deadline ?? undefined);
  let price = prices.every((each) => each === prices[0]) ? say("clues_cost", { amount: points(prices[0]) }) : say("price_changes");
  if (!prices.some(Boolean)) price = !rules.lost && say("clues_free");
  return [say(rules.lost ? "prize_shrinks" : "right_wins", { amount: bySide((side) => rules.pay[side][side]) }), wrong, price];
}

function bonusInWords() {
  // For a round number of points that earns at least a tenth of the currency's unit.
  const amount = 10 ** Math.max(Math.ceil(Math.log10(0.1 / STUDY.bonus_per_point) - 1e-9), 0);
  const style = STUDY.currency ? { style: "currency", currency: STUDY.currency } : {};
  const money = (amount * STUDY.bonus_per_point).toLocaleString(TEXTS.language, { ...style, maximumFractionDigits: 4 });
  return say("bonus", { money, amount: points(amount) });
}

function sideRulesInWords(rules) {
  const likelier = Number(rules.priorB > 0.5);
  const wait = (key, part) => rules.timing?.[part] > 0 && say(key, { time: duration(rules.timing[part]) });
  return [
    ...payInWords(rules),
    rules.sampleSeconds ? say("paced", { time: duration(rules.sampleSeconds) }) : say(rules.picture === "boxes" ? "boxes_ask" : "ask_for_clues"),
    say("keys"),
    rules.fewest > 0 && say("fewest", { n: number(rules.fewest) }),
    rules.deadline !== null && say("most", { n: number(rules.deadline) }),
    rules.sampleSeconds && rules.timesOut && say("too_late_is_wrong"),
    rules.priorB !== 0.5 && say(`${placeOf(likelier)}_likelier`, { share: percent(likelier ? rules.priorB : 1 - rules.priorB) }),
    rules.hazard > 0 && say("switches", { share: percent(rules.hazard) }),
    rules.varies && say("reliability_varies"),
    rules.blockSeconds && say("block_lasts", { time: duration(rules.blockSeconds) }),
    wait("wait_between", "between"),
    wait("wait_after_error", "after_error"),
    wait("wait_per_unseen", "per_unseen"),
  ];
}

function rulesInWords(rules) {
  const own = rules.sources ? boardRulesInWords(rules) : sideRulesInWords(rules);
  return [...own, STUDY.confidence && say("rate_after"), STUDY.bonus_per_point > 0 && bonusInWords()].filter(Boolean);
}

// Whatever was not in the rules `before` is marked.
function rulesList(rules, before = rules) {
  const known = rulesInWords(before);
  const item = (text) => (known.includes(text) ? html("li", {}, text) : html("li", { class: "new" }, html("mark", {}, say("new")), " ", text));
  return html("ul", {}, rulesInWords(rules).map(item));
}

function whatChanged(rules, before) {
  if (String(rulesInWords(rules)) !== String(rulesInWords(before))) return html("p", { class: "warning" }, say("rules_changed"));
  return rules.quality === before.quality ? paragraph("rules_are") : html("p", { class: "warning" }, say("clues_changed"));
}

function explanation(rules) {
  if (rules.sources) return [null, null, legend(rules)];
  const example = { tokens: [1, 0, 1].slice(0, rules.deadline), scale: [0.35 * rules.scale] }[rules.picture];
  const drawn = example && latestPicture(example, rules);
  drawn?.classList.add("example");
  return [html("p", {}, cluesInWords(rules)), drawn, legend(rules)];
}

const amounts = (...values) => [...new Set(values.sort((a, b) => a - b).map(points))];

// For the check. `right` is the right one of `options`.
function questionsOn(rules) {
  if (rules.sources) return boardQuestions(rules);
  const strongest = rules.weights?.indexOf(Math.max(...rules.weights));
  const seen = { tokens: [1], boxes: [1], scale: [0.6 * rules.scale] }[rules.picture] ?? (STUDY.show_weights && [strongest]);
  const [win, price] = [rules.pay[sideAt("left")][sideAt("left")], rules.price[0]];
  const canMislead = !rules.weights?.some((weight) => Math.abs(weight) > 11);
  return [
    seen && { ask: [say("which_side"), " ", latestPicture(seen, rules)], options: [say("left_side"), say("right_side")], right: say(`${placeOf(1)}_side`) },
    canMislead && { ask: [say("can_mislead")], options: [say("yes"), say("no")], right: say("yes") },
    !rules.lost && { ask: [say("first_clue_costs")], options: amounts(price, 0, 2 * price + 1, 5 * price + 5), right: points(price) },
    { ask: [say(rules.lost ? "prize_first" : "left_wins")], options: amounts(win, win / 2, 2 * win || 10), right: points(win) },
  ].filter(Boolean);
}
