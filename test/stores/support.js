import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { openStore } from '#internal'
import { withRetry } from '../support/async.js'
import { endChildren, owned } from '../support/children.js'
import '../support/stores.js'

export const batch = (seq, content = String(seq)) => ({
  first: seq,
  last: seq,
  incarnation: 1,
  bytes: Buffer.from(content),
})
export const count = (length) => Array.from({ length }, (_, index) => index + 1)

/** Ends what a test started, newest first, whether or not it passed. */
export function tidy(test) {
  const cleanUps = []
  test.after.each(async () => {
    endChildren()
    for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp()
  })
  const keep = (end) => async (pending) => {
    const thing = await pending
    cleanUps.push(() => end(thing))
    return thing
  }
  return {
    open: (location, options) => keep((store) => store.close())(openStore(location, options)),
    own: keep((process) => process.kill('SIGKILL')),
  }
}

/** Runs `main(openStore, ...args)` in a process of its own, behind the words of `wrapper`. */
export function inProcess(main, args, wrapper = []) {
  const module = JSON.stringify(import.meta.resolve('belay'))
  const source = `import { openStore } from ${module}; await (${main})(openStore, ...${JSON.stringify(args)})`
  const [program, ...words] = [...wrapper, process.execPath, '--input-type=module', '-e', source]
  const child = owned(spawn(program, words, { stdio: ['pipe', 'pipe', 'inherit'] }))
  let output = ''
  child.stdout.on('data', (chunk) => (output += chunk))
  return Object.assign(child, {
    lines: () => output.split('\n').slice(0, -1),
    ended: once(child, 'close').then(([code]) => code),
  })
}

/** Appends `from` to `to` as a log's only writer, for whom a refusal means that an unanswered try was stored. */
export async function appendAll({ logs }, id, from, to) {
  for (let seq = from; seq <= to; seq++) await withRetry(() => logs.append(id, batch(seq)))
}

export async function take(iterable, wanted) {
  const items = []
  for await (const item of iterable) if (items.push(item) === wanted) break
  return items
}
