import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { nextAttempt, retryDelay } from '#internal'

const ATTEMPTS = {
  c: { status: 'crashed' },
  a: { status: 'crashed', accompanied: true },
  s: { status: 'stopped' },
  f: { status: 'failed' },
}
const after = (history, rules = {}) =>
  nextAttempt({ attempts: 1, ...rules }, { attempts: Array.from(history, (letter) => ATTEMPTS[letter]), until: 50 })
const run = (number, rest) => ({ do: 'run', number, failures: 0, notBefore: undefined, undecided: undefined, ...rest })

for (const { history, rules, next } of [
  { history: '', next: run(1) },
  { history: 'ccsss', next: run(6) },
  { history: 'cf', next: run(3, { failures: 1, notBefore: 50 }) },
  { history: 'fc', next: run(3, { failures: 1 }) },
  { history: 'ccc', next: run(4, { undecided: 0 }) },
  { history: 'cccc', next: run(5, { undecided: 0 }) },
  { history: 'ccccc', next: { do: 'failTurn', crashes: 5 } },
  { history: 'cccaaaac', next: run(9, { undecided: 4 }) },
  { history: 'ccccac', next: { do: 'failTurn', crashes: 6 } },
  { history: 'cccccc', rules: { isBystander: true }, next: run(7) },
  { history: '', rules: { once: true }, next: run(1) },
  { history: 'c', rules: { once: true }, next: { do: 'reportUnknownOutcome' } },
  { history: 's', rules: { once: true }, next: { do: 'reportUnknownOutcome' } },
  { history: 'f', rules: { once: true }, next: run(2, { failures: 1, notBefore: 50 }) },
]) {
  test(`after the attempts "${history}" of a step with ${JSON.stringify(rules ?? {})}: ${next.do}`, () =>
    assert.equal(after(history, rules), next))
}

for (const { what, rules, failure = 'thrown', failures = 1, answer = true, ms } of [
  { what: 'a first failure', ms: 200 },
  { what: 'a third failure', failures: 3, ms: 800 },
  { what: 'very many failures', rules: { attempts: Infinity }, failures: 5000, ms: 30_000 },
  { what: 'the last attempt', failures: 5, ms: undefined },
  { what: 'a refusal by `when`', answer: false, ms: undefined },
  { what: 'a wait from `when`', answer: 7, ms: 7 },
  { what: 'a timeout', failure: 'timeout', ms: 200 },
  { what: 'a timeout with `once`', rules: { once: true }, failure: 'timeout', ms: undefined },
  { what: 'an error with `once`', rules: { once: true }, ms: 200 },
  { what: 'an interrupt', failure: 'cancelled', ms: undefined },
  { what: 'a result that cannot be stored', failure: 'unstorable', ms: undefined },
]) {
  test(`after ${what}, the wait for a retry is ${ms}`, () =>
    assert.is(
      retryDelay({ attempts: 5, ...rules }, failure, failures, () => answer),
      ms,
    ))
}

test.run()
