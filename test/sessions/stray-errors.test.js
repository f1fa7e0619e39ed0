import { spawnSync } from 'node:child_process'
import { test } from 'uvu'
import * as assert from 'uvu/assert'

/** Runs a loop's turn in a process of its own, followed by another session's, and tells how each ended. */
function outcomeOf(loop, after = '') {
  const program = `
    import { createRig, defineLoop, openStore } from 'belay'
    const store = await openStore('memory:')
    const never = () => new Promise(() => {})
    const throwLater = () => void setTimeout(() => { throw new Error('from a callback') })
    const send = async (loop) => {
      const session = await createRig({ store, loop: defineLoop({ name: 'test', ...loop }) }).newSession()
      return session.send().catch((error) => error.kind + ': ' + error.cause?.message)
    }
    console.log(await send(${loop}))
    console.log(await send({ turn: (turn) => turn.sleep(20).then(() => 'the neighbour lives') }))
    await store.close()
    ${after}`
  const { status, stdout, stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', program], {
    cwd: import.meta.dirname,
    encoding: 'utf8',
  })
  return { status, lines: stdout.trim().split('\n'), stderr }
}

const FAILING_HELPER = `const helper = (async () => turn.step('fails', () => { throw new Error('no') }))()`

const CASES = {
  'a helper that fails before the turn awaits it is caught there': {
    loop: `{ async turn(turn) {
      ${FAILING_HELPER}
      await turn.sleep(20)
      try { await helper } catch (error) { return 'caught ' + error.message }
    } }`,
    result: 'caught no',
  },
  'a rejection that nothing awaits is a warning': {
    loop: `{ async turn(turn) { ${FAILING_HELPER}; await turn.sleep(20); return 'done' } }`,
    result: 'done',
    warning: /BelayWarning: The code of session \w+ left an error unhandled: no/,
  },
  "an exception in a step's callback fails the step": {
    loop: `{ turn: (turn) => turn.step('throws', () => (throwLater(), never())).catch(({ message }) => message) }`,
    result: 'from a callback',
  },
  "an exception in the turn's own callback fails the turn": {
    loop: '{ turn: () => (throwLater(), never()) }',
    result: 'turn_failed: from a callback',
  },
  'an exception after its step has ended is a warning': {
    loop: `{ async turn(turn) { await turn.step('quick', throwLater); await turn.sleep(20); return 'done' } }`,
    result: 'done',
    warning: /left an error unhandled: from a callback/,
  },
  "an exception in a resource's callback suspends the session": {
    loop: `{
      start() { let go; new Promise((resolve) => (go = resolve)).then(throwLater); return go },
      turn: (turn) => (turn.resources(), never()),
    }`,
    result: 'session_suspended: from a callback',
  },
}

for (const [name, { loop, result, warning = /^$/ }] of Object.entries(CASES)) {
  test(name, () => {
    const { status, lines, stderr } = outcomeOf(loop)
    assert.equal(lines, [result, 'the neighbour lives'])
    assert.match(stderr, warning)
    assert.is(status, 0)
  })
}

test("the program's own unhandled errors still end it", () => {
  for (const own of ["void Promise.reject(new Error('its own'))", "setTimeout(() => { throw new Error('its own') })"]) {
    const { status, stderr } = outcomeOf('{ turn() {} }', own)
    assert.match(stderr, 'Error: its own')
    assert.is(status, 1)
  }
})

test.run()
