import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { check } from './check.js'
import { soak } from './soak.js'

const test = suite('a short soak on loopback')
let outcome

test('a fleet survives a killed worker, a frozen worker and a killed leader', async () => {
  outcome = await soak({ rounds: 1, seed: 1, lease: 2000, sessions: 6, only: 'worker|leader' })
  assert.equal(outcome.problems, [])
})

const eventOf = ({ events }, type) => events.find((event) => event.type === type)
const append = ({ events }, event) => events.push({ ...event, seq: events.length + 1 })
const runOf = ({ id }, { runs }) => runs.find(({ key }) => key.startsWith(`${id}.`))

/** Each harms a sound history in one way, and is named by what the checker must then say. */
const doctorings = {
  'acknowledged and lost': ({ inputs }) => inputs.push({ token: 'gone', turnId: 'acknowledged' }),
  'was doubled': (session) => append(session, eventOf(session, 'turn.submitted')),
  overtook: ({ inputs }) => inputs.reverse(),
  "not the journal's": ({ inputs }) => (inputs.find(({ turnId }) => turnId).output = 'other'),
  'never completed': (session) => append(session, { type: 'turn.submitted', turnId: 'open', input: { token: 'late' } }),
  'answer second was acknowledged': ({ answers }) => answers.push({ ...answers[0], value: 'second' }),
  'in place 3': ({ events }) => events.splice(2, 1),
  'repeats a recorded step': (session) =>
    append(session, { ...eventOf(session, 'step.completed'), type: 'step.started' }),
  'ran twice': (session, history) => history.runs.push(runOf(session, history)),
  'did not own the session': (session, history) => (runOf(session, history).by = 'a stale owner'),
  'never ran': (_, { runs }) => runs.splice(0),
  'had no review': (session) => (eventOf(session, 'turn.started').version = 2),
  'was run by version 1': (session) => (eventOf(session, 'turn.started').version = 2),
  'subscriber 1 did not get seq 5': ({ subscribers }) => subscribers[1].splice(4, 1),
  'subscriber 0 did not get seq 5': ({ subscribers }) => subscribers[0].splice(4, 0, subscribers[0][3]),
  'the journal does not have': ({ subscribers }) => subscribers[0].push({}),
  'saw files that disagree': (session) => eventOf(session, 'turn.completed').output.lines++,
  'its snapshot disagrees': ({ ledgers }) => ledgers.snapshot.pop(),
  'its memory disagrees': ({ ledgers }) => (ledgers.memory = ledgers.memory.toReversed()),
  'its folder disagrees': ({ ledgers }) => (ledgers.folder = [...ledgers.snapshot, 'half a step']),
  'is a failure (session.parked)': (session) => append(session, { type: 'session.parked' }),
  'is a failure (turn.failed)': (session) => append(session, { type: 'turn.failed' }),
}

for (const [words, doctor] of Object.entries(doctorings)) {
  test(`the checker says "${words}" of a history that was doctored so`, () => {
    const history = structuredClone(outcome.history)
    doctor(history.sessions[0], history)
    assert.match(check(history).join('\n'), words)
  })
}
test.run()
