// Judges a history. It reads only plain data, and shares no logic with what it judges.
import { isDeepStrictEqual as isSame } from 'node:util'
import { nameOf } from './ledger.js'

const ofType = (events, ...types) => events.filter(({ type }) => types.includes(type))

function* checkInputs({ inputs, events }) {
  const submitted = ofType(events, 'turn.submitted')
  const outputs = new Map(ofType(events, 'turn.completed').map(({ turnId, output }) => [turnId, output]))
  let before = 0
  for (const { token, turnId, output } of inputs) {
    const [first, second] = submitted.filter(({ input }) => input.token === token)
    if (second) yield `input ${token} was doubled, at seqs ${first.seq} and ${second.seq}`
    if (!turnId) continue
    if (first?.turnId !== turnId) yield `input ${token} was acknowledged and lost`
    else if (first.seq < before) yield `input ${token} overtook one that was acknowledged before it was sent`
    if (output && !isSame(output, outputs.get(turnId))) yield `input ${token} got an output that is not the journal's`
    before = first?.seq ?? before
  }
  for (const { turnId, input } of submitted) {
    if (!outputs.has(turnId)) yield `the turn of ${input.token} never completed`
  }
}

function* checkAnswers({ answers, events }) {
  for (const { askId, value } of answers) {
    const kept = ofType(events, 'ask.answered').flatMap((event) => (event.askId === askId ? [event.value] : []))
    if (!isSame(kept, [value])) yield `answer ${value} was acknowledged, but the journal has [${kept.join()}]`
  }
}

/** Every run of a step must be an attempt that the process which then owned the session had journaled. */
function* checkWriters({ id, events }, runs) {
  const [{ incarnation }] = ofType(events, 'session.created')
  const stepKeyOf = ({ turnId, stepId }) => `${id}.${incarnation.toString(36)}.${turnId}.${stepId}`
  const allowed = new Map()
  const completed = new Set()
  let owner
  for (const [index, event] of events.entries()) {
    if (event.seq !== index + 1) return yield `the journal has seq ${event.seq} in place ${index + 1}`
    if (event.owner) owner = nameOf(event.owner.process)
    if (event.type.startsWith('step.') && completed.has(stepKeyOf(event)))
      yield `seq ${event.seq} repeats a recorded step`
    if (event.type === 'step.started') allowed.set(`${stepKeyOf(event)} attempt ${event.attempt}`, owner)
    if (event.type === 'step.completed') completed.add(stepKeyOf(event))
  }
  for (const { key, attempt, by } of runs.filter(({ key }) => key.startsWith(`${id}.`))) {
    const run = `${key} attempt ${attempt}`
    if (allowed.get(run) !== by) yield `two writers: ${run} ran twice, or in a process that did not own the session`
    allowed.delete(run)
    completed.delete(key)
  }
  for (const key of completed) yield `step ${key} is recorded, but never ran`
}

/** Version 2 of the loop adds a review, which an earlier version would skip. */
function* checkVersions({ id, events }, runs) {
  const reviewed = new Set(
    ofType(events, 'step.completed').flatMap(({ name, turnId }) => (name === 'review' ? turnId : [])),
  )
  const byVersion1 = runs.filter(({ key, version }) => version === 1 && key.startsWith(`${id}.`))
  for (const { turnId, version, seq } of ofType(events, 'turn.started')) {
    if (version < 2) continue
    if (!reviewed.has(turnId)) yield `the turn that version 2 began at seq ${seq} had no review`
    if (byVersion1.some(({ key }) => key.includes(`.${turnId}.`)))
      yield `the turn that version 2 began at seq ${seq} was run by version 1`
  }
}

function* checkSubscribers({ subscribers, events }) {
  for (const [number, seen] of subscribers.entries()) {
    const wrong = events.findIndex((event, index) => !isSame(event, seen[index]))
    if (wrong >= 0) yield `subscriber ${number} did not get seq ${wrong + 1} in its place`
    else if (seen.length > events.length) yield `subscriber ${number} got events that the journal does not have`
  }
}

function* checkFiles({ ledgers, events }) {
  const outputs = ofType(events, 'turn.completed').map(({ output }) => output)
  const tokens = outputs.map(({ token }) => token)
  const misled = outputs.find(({ lines }, index) => lines !== index + 1)
  if (misled) yield `the turn of ${misled.token} saw files that disagree with the journal`
  for (const [where, lines] of Object.entries(ledgers)) {
    if (!isSame(lines, tokens)) yield `its ${where} disagrees with the journal`
  }
}

function* checkHealth({ events }) {
  for (const { type, state, seq, error } of events) {
    if (type === 'session.parked' || type === 'turn.failed' || state === 'failed')
      yield `seq ${seq} is a failure (${type}): ${error?.message}`
  }
}

/** All that is wrong with a history, as sentences. */
export function check({ sessions, runs, errors }) {
  const checks = [checkInputs, checkAnswers, checkWriters, checkVersions, checkSubscribers, checkFiles, checkHealth]
  const problemsOf = (session) => checks.flatMap((each) => [...each(session, runs)])
  return [...errors, ...sessions.flatMap((session) => problemsOf(session).map((text) => `${session.id}: ${text}`))]
}

/** The claims on sessions whose owner had not let go: `{ at, from }`. */
export function takeoversIn({ sessions }) {
  return sessions.flatMap(({ events }) => {
    let from
    return events.flatMap(({ type, state, owner, at }) => {
      const takeover = type === 'session.claimed' && from ? [{ at, from }] : []
      if (owner) from = nameOf(owner.process)
      if (state === 'stopped') from = undefined
      return takeover
    })
  })
}
