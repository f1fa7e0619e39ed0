import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { createActor } from 'xstate'
import { DEFAULT_GRACE, sessionMachine } from '#internal'

const done = (count) => Array.from({ length: count }, () => ({ type: 'done' }))
const [TO_STARTING_LOOP, TO_LIVE] = [done(4), done(5)]
const [abort, fail] = [
  { type: 'abort', error: 'why' },
  { type: 'fail', error: 'why' },
]
const outage = { ...fail, isStoreAway: true }

function after(events, input) {
  let cutOffs = 0
  const machine = sessionMachine.provide({ actions: { cutOffSteps: () => cutOffs++ } })
  const actor = createActor(machine, { input: { isResume: false, isOwed: false, hasClaimed: () => true, ...input } })
  actor.start()
  for (const event of events) actor.send(event)
  const { value, context } = actor.getSnapshot()
  return { value, cutOffs, ...context.ending }
}

for (const { what, events, input, state } of [
  { what: 'an abort before anything is taken', events: [abort], state: 'refused' },
  { what: 'an abort of a first start', events: [...TO_STARTING_LOOP, abort, ...done(1)], state: 'failed' },
  {
    what: 'an abort of a resume',
    events: [...done(2), abort, ...done(1)],
    input: { isResume: true },
    state: 'stopped',
  },
  { what: 'an abort once live', events: [...TO_LIVE, abort], state: 'live' },
  { what: 'an outage in a first start', events: [...TO_STARTING_LOOP, outage, ...done(1)], state: 'failed' },
  {
    what: 'an outage in a start that is owed',
    events: [...TO_STARTING_LOOP, outage, ...done(1)],
    input: { isOwed: true },
    state: 'stopped',
  },
  {
    what: 'a fault in a start that is owed',
    events: [...TO_STARTING_LOOP, fail, ...done(1)],
    input: { isOwed: true },
    state: 'failed',
  },
  {
    what: 'an outage before the first append',
    events: [...done(2), outage, ...done(1)],
    input: { isOwed: true, hasClaimed: () => false },
    state: 'failed',
  },
  { what: 'a fault once live', events: [...TO_LIVE, fail, ...done(1)], state: 'stopped' },
]) {
  test(`${what} ends in ${state}`, () => assert.is(after(events, input).value, state))
}

for (const { event, grace } of [
  { event: { type: 'shutdown' }, grace: DEFAULT_GRACE },
  { event: { type: 'shutdown', grace: 5 }, grace: 5 },
  { event: { type: 'storeClosing' }, grace: 0 },
  { event: fail, grace: undefined },
]) {
  test(`after ${JSON.stringify(event)}, steps get ${grace} ms`, () =>
    assert.is(after([...TO_LIVE, event]).grace, grace))
  test(`${JSON.stringify(event)} during a shutdown ${grace ? 'leaves' : 'ends'} the grace`, () =>
    assert.is(after([...TO_LIVE, { type: 'shutdown' }, event]).cutOffs, grace ? 0 : 1))
}

test.run()
