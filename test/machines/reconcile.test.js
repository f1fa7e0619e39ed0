import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { blankState, dueAt, nextWorkAt, reconcile } from '#internal'

const idle = { ...blankState('s'), state: 'live', owner: { id: 'a' } }
const working = { ...idle, turn: { sleeps: [{ until: 90 }] }, asks: [{ until: 70 }, {}] }
const asleep = (wakeAt) => ({ ...working, state: 'stopped', wakeAt })
const naming = (ownerId, isAlive) => ({ ownerId, isAlive })
const NOTHING_FOUND = { owner: 'none', mail: 'none', isDue: false, needsLaterVersion: false, hasExclusiveRoot: false }

for (const { when, decision, ...findings } of [
  { when: 'a session is asked for', mail: 'request', decision: { do: 'resume' } },
  { when: 'mail is for no session', mail: 'some', decision: { do: 'dropMail' } },
  { when: 'an entry is for no session', entry: { wakeAt: 0 }, decision: { do: 'setEntry', wakeAt: undefined } },
  { when: 'a live owner is about to make the session', entry: naming('a', true), decision: { do: 'nothing' } },
  {
    when: 'the owner is alive',
    state: working,
    owner: 'alive',
    entry: naming('a', true),
    isDue: true,
    decision: { do: 'leaveToOwner', fixEntry: false, lookAgain: false },
  },
  {
    when: 'the owner is alive, has mail, and the entry names another',
    state: working,
    owner: 'alive',
    entry: naming('b', false),
    mail: 'some',
    decision: { do: 'leaveToOwner', fixEntry: true, lookAgain: true },
  },
  { when: 'the owner died in a turn', state: working, owner: 'dead', isDue: true, decision: { do: 'resume' } },
  { when: 'the owner fell silent in a turn', state: working, owner: 'silent', isDue: true, decision: { do: 'resume' } },
  {
    when: 'the turn is of a later version',
    state: working,
    owner: 'dead',
    isDue: true,
    needsLaterVersion: true,
    decision: { do: 'leaveToLaterVersion' },
  },
  {
    when: 'an idle owner died',
    state: idle,
    owner: 'dead',
    entry: naming('a', false),
    decision: { do: 'fence' },
  },
  {
    when: 'an idle owner died on an exclusive root',
    state: idle,
    owner: 'dead',
    entry: naming('a', false),
    hasExclusiveRoot: true,
    decision: { do: 'fence' },
  },
  {
    when: 'an idle owner fell silent',
    state: idle,
    owner: 'silent',
    entry: naming('a', false),
    decision: { do: 'fence' },
  },
  {
    when: 'an idle owner fell silent on an exclusive root',
    state: idle,
    owner: 'silent',
    entry: naming('a', false),
    hasExclusiveRoot: true,
    decision: { do: 'resume' },
  },
  { when: 'a sleeping session has mail', state: asleep(70), mail: 'some', decision: { do: 'resume' } },
  {
    when: 'a deadline is still to come',
    state: asleep(70),
    entry: { wakeAt: 70 },
    decision: { do: 'waitUntil', at: 70 },
  },
  {
    when: 'the entry has the wrong time',
    state: asleep(70),
    entry: { wakeAt: 0 },
    decision: { do: 'setEntry', wakeAt: 70 },
  },
]) {
  test(`when ${when}: ${decision.do}`, () => assert.equal(reconcile({ ...NOTHING_FOUND, ...findings }), decision))
}

test('after a crash, an open turn is due at once', () => assert.is(dueAt(working), 0))
test('after a crash, an idle session is never due', () => assert.is(dueAt(idle), undefined))
test('a stopped session is due when its last owner said', () => assert.is(dueAt(asleep(70)), 70))
test('a turn that only waits has work at its first deadline', () => assert.is(nextWorkAt(working, true), 70))
test('a turn that is cut off has work at once', () => assert.is(nextWorkAt(working, false), 0))

test.run()
