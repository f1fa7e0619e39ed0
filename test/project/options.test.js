// Every public function that takes options, with a misspelt name and with a wrong value.
import * as belay from 'belay'
import { agentLoop, asStep as asTool, workspaceTools } from 'belay/ai'
import { createHandler } from 'belay/http'
import { shellLoop } from 'belay/shell'
import { asStep, machineLoop } from 'belay/xstate'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { createMachine, fromPromise } from 'xstate'
import { scratch } from '../support/files.js'

const store = await belay.openStore(scratch())
test.after(() => store.close())

let inside
const loop = belay.defineLoop({ name: 'options', turn: (turn) => inside(turn) })
const workspace = { placement: 'per-session', dir: scratch() }
const rig = belay.createRig({ store, loop, workspace })
const session = await rig.newSession()
const { id } = session
const ref = belay.EMPTY_REF
const machine = createMachine({})
const nothing = () => {}
const causeOf = (error) => Promise.reject(error.cause ?? error)

function inTurn(call) {
  inside = call
  return session.send().catch(causeOf)
}

/**
 * What to call, one of its options, a misspelling of that, and a value that it cannot have.
 * @type {Record<string, [call: Function, option: string, misspelt: string, wrong?: unknown]>}
 */
const CALLS = {
  openStore: [(o) => belay.openStore('memory:', o), 'lease', 'leese', Number.NaN],
  'openStore, tls': [(tls) => belay.openStore('memory:', { tls }), 'cert', 'crt', 1],
  sqliteAdapter: [(o) => belay.sqliteAdapter(scratch(), o), 'create', 'creat', 'no'],
  natsAdapter: [(o) => belay.natsAdapter('nats://', o), 'namespace', 'nameSpace', 1],
  defineLoop: [(o) => belay.defineLoop({ ...loop, ...o }), 'version', 'verison', Number.NaN],
  createRig: [(o) => belay.createRig({ store, loop, ...o }), 'secrets', 'secret', 'one'],
  'createRig, workspace': [
    (o) => belay.createRig({ store, loop, workspace: { ...workspace, ...o } }),
    'gitignore',
    'gitIgnore',
    'yes',
  ],
  perSessionWorkspace: [(o) => belay.perSessionWorkspace(store, { ...workspace, ...o }), 'cover', 'covers', 0],
  withSeedSnapshot: [(o) => rig.newSession(belay.withSeedSnapshot(ref, o)), 'capture', 'captured', 1],
  withForkOf: [(o) => rig.newSession(belay.withForkOf(id, o)), 'at', 'At'],
  resumeSession: [(o) => rig.resumeSession(id, o), 'force', 'forced', 'false'],
  send: [(o) => session.send(1, o), 'key', 'Key', 7],
  submit: [(o) => belay.connect(store, id).submit(1, o), 'key', 'keys', ''],
  tell: [(o) => session.tell('a', 1, o), 'key', 'Key', null],
  restoreWorkspace: [(o) => session.restoreWorkspace(ref, o), 'dryRun', 'dryrun', 'true'],
  rewind: [(o) => session.rewind(1, o), 'dryRun', 'dry_run', 1],
  shutdown: [(o) => session.shutdown(o), 'grace', 'grase', -1],
  step: [(o) => inTurn((turn) => turn.step('a', nothing, o)), 'once', 'onec', 'true'],
  'step, retry': [
    (o) => inTurn((turn) => turn.step('a', nothing, { retry: { attempts: 2, ...o } })),
    'delay',
    'dealy',
    Number.NaN,
  ],
  exec: [(o) => inTurn((turn) => turn.exec('true', [], o)), 'timeout', 'timeOut', '5s'],
  "a step's exec": [(o) => inTurn((turn) => turn.step('a', ({ exec }) => exec('true', [], o))), 'cwd', 'pwd', 1],
  sleep: [(o) => inTurn((turn) => turn.sleep(1, o)), 'signal', 'singal', {}],
  ask: [(o) => inTurn((turn) => turn.ask('a', 1, o)), 'fresh', 'fesh', 1],
  spawn: [(o) => inTurn((turn) => turn.spawn(loop, 1, o)), 'labels', 'label'],
  createSupervisor: [(o) => belay.createSupervisor(rig, o), 'maxLive', 'maxAlive', '5'],
  'createSupervisor, backoff': [(backoff) => belay.createSupervisor(rig, { backoff }), 'first', 'frist', Number.NaN],
  removeSession: [(o) => belay.removeSession(store, id, o), 'force', 'Force', 'no'],
  rewindSession: [(o) => belay.rewindSession(store, id, 1, o), 'dryRun', 'dryrun', 'yes'],
  bisect: [(o) => belay.bisect(store, id, nothing, o), 'from', 'form', Number.NaN],
  blame: [(o) => belay.blame(store, id, 'a', o), 'to', 'too', '3'],
  exportSession: [(o) => belay.exportSession(store, id, `${scratch()}/a`, o), 'allowSecrets', 'allowSecret', 'false'],
  importSession: [(o) => belay.importSession(store, 'a', o), 'maxBytes', 'maxbytes', Number.NaN],
  gc: [(o) => belay.gc(store, o), 'dryRun', 'dryrun', 'yes'],
  listSessions: [(o) => belay.listSessions(store, o).next(), 'state', 'status', 'alive'],
  patch: [(o) => belay.patch(store, ref, ref, o).next(), 'binary', 'binery', 0],
  replay: [(o) => belay.replay(store, id, o), 'turns', 'turn', 1],
  verify: [(o) => belay.verify(store, o), 'sessions', 'session', id],
  readEvents: [(o) => belay.readEvents(store, id, o).next(), 'after', 'afer', 1.5],
  subscribe: [(o) => belay.subscribe(store, id, o).next(), 'incarnation', 'incarnaton', -1],
  subscribeAll: [(o) => belay.subscribeAll(store, o).next(), 'after', 'After', 1],
  applySession: [(o) => belay.applySession(store, id, scratch(), o), 'markers', 'marker', 'yes'],
  undoChange: [(o) => belay.undoChange(store, id, scratch(), o), 'dryRun', 'dryrun', 'yes'],
  branchSession: [(o) => belay.branchSession(store, id, o), 'steps', 'step', 'yes'],
  applyChanges: [(o) => belay.applyChanges(store, ref, ref, scratch(), o), 'dryRun', 'dryrun', 'yes'],
  checkout: [(o) => belay.checkout(store, ref, scratch(), o), 'onProgress', 'onprogress', true],
  diff: [(o) => belay.diff(store, ref, ref, o), 'paths', 'path', 'a'],
  snapshot: [(o) => belay.snapshot(store, scratch(), o), 'keep', 'kept', 'no'],
  createHandler: [(o) => createHandler({ store, token: 'a', ...o }), 'hosts', 'host', 'example.com'],
  machineLoop: [(o) => machineLoop(machine, o), 'events', 'event', 'approve'],
  'machineLoop, step': [(step) => machineLoop(machine, { step }), 'files', 'file', true],
  'asStep of a promise': [(o) => asStep(fromPromise(nothing), o), 'once', 'onec', 1],
  'asStep of a tool': [(o) => asTool({}, o), 'retry', 'retrys', '3'],
  workspaceTools: [workspaceTools, 'needsApproval', 'needApproval', 'false'],
  shellLoop: [(o) => inTurn((turn) => shellLoop.turn(turn, { command: 'true', ...o })), 'once', 'onec', 'true'],
}

async function refusalOf(call, options) {
  try {
    await call(options)
  } catch (error) {
    assert.match(error.kind, /^invalid_(argument|option)$/)
    return error.message
  }
  return assert.unreachable(`${JSON.stringify(options)} was accepted`)
}

for (const [name, [call, option, misspelt, ...wrong]] of Object.entries(CALLS)) {
  test(`${name} refuses an unknown option and a wrong value`, async () => {
    const guess = new RegExp(`"(\\w+\\.)?${misspelt}"\\. Did you mean "(\\w+\\.)?${option}"\\?`)
    assert.match(await refusalOf(call, { [misspelt]: true }), guess)
    for (const value of wrong)
      assert.match(await refusalOf(call, { [option]: value }), new RegExp(`as its (\\w+\\.)?${option}, not`))
  })
}

test('a refusal does not repeat text, which may be a password', async () => {
  assert.not.match(await refusalOf((o) => belay.openStore('memory:', o), { tls: 'hunter2' }), 'hunter2')
})

test("a rig or a machine's loop can be spread into another, and the SDK's settings stay open", () => {
  assert.is(belay.createRig({ ...rig, secrets: ['a'] }).loop, loop)
  assert.is(belay.defineLoop({ ...machineLoop(machine), name: 'other' }).name, 'other')
  assert.is(agentLoop({ model: 'any', addedInNextVersion: true }).name, 'agent')
})

test('a supervisor refuses an unknown option of stop', async () => {
  const supervisor = await belay.createSupervisor(rig)
  assert.match(await refusalOf(supervisor.stop, { grase: 1 }), 'Did you mean "grace"?')
  await supervisor.stop()
})

test('a backoff with only its first delay waits that long before a restart', async () => {
  const starts = []
  function start() {
    if (starts.push(performance.now()) === 2) throw new Error('not yet')
  }
  const flaky = belay.createRig({ store, loop: { name: 'flaky', start, turn: () => 'done' } })
  const first = await flaky.newSession()
  await first.shutdown()
  const supervisor = await belay.createSupervisor(flaky, { backoff: { first: 300 }, onFault: nothing })
  assert.is(await supervisor.get(first.id).send(), 'done')
  await supervisor.stop()
  assert.ok(starts[2] - starts[1] >= 290)
})

test.run()
