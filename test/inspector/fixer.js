// A scripted stand-in for a coding agent. Its edits, commands, retry and question are real.
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { defineLoop } from 'belay'

export const SEED = {
  'package.json': '{\n  "name": "cart",\n  "type": "module"\n}\n',
  'README.md': '# Cart\n\nTotals for a shopping cart.\n',
  'src/money.js': 'export const toCents = (amount) => Math.round(amount * 100)\n',
  'src/cart.js': `import { toCents } from './money.js'

/** What a cart costs, after a discount in percent. */
export function total(items, discount = 0) {
  let sum = 0
  for (const item of items) {
    sum += item.price
  }
  return sum - discount
}

export const isEmpty = (items) => items.length === 0
`,
  'test/cart.js': `import { total } from '../src/cart.js'

const cart = [{ price: 0.1, quantity: 3 }, { price: 9.7, quantity: 1 }]
for (const [name, got, wanted] of [
  ['counts quantities', total(cart), 10],
  ['takes a percentage off', total(cart, 20), 8],
]) {
  console.log(got === wanted ? \`ok     \${name}\` : \`not ok \${name}: wanted \${wanted}, got \${got}\`)
  if (got !== wanted) process.exitCode = 1
}
`,
}

export const TASKS = ['Fix the cart total', 'Make discounts a percentage']

const EDITS = [
  [
    ['sum += item.price', 'sum += toCents(item.price) * item.quantity'],
    ['return sum - discount', 'return sum / 100 - discount'],
  ],
  [
    [
      '  return sum / 100 - discount',
      `  if (discount > 100) throw new RangeError('A discount is at most 100.')
  return Math.round(sum * (1 - discount / 100)) / 100`,
    ],
  ],
]

export default defineLoop({
  name: 'fixer',
  async turn(turn, task) {
    const pause = () => sleep(Number(process.env.FIXER_PACE ?? 0))
    const test = () => turn.exec('node', ['test/cart.js'])
    const path = 'src/cart.js'
    const file = join(turn.root, path)
    const edits = EDITS[TASKS.indexOf(task)]
    turn.remember({ role: 'user', content: task })

    await test()
    await turn.step(`read ${path}`, () => readFile(file, 'utf8'), { files: false })
    async function plan({ attempt }) {
      await pause()
      if (attempt === 1 && task === TASKS[0]) throw new Error('429 Too Many Requests')
      for (const word of `The fault is in total(), in ${path}.`.split(/(?= )/)) turn.emit('text', word)
      await pause()
      return { path, edits: edits.length }
    }
    await turn.step('plan', plan, { files: false, input: { task }, retry: 1 })
    async function edit({ attempt }) {
      const text = await readFile(file, 'utf8')
      await writeFile(
        file,
        edits.reduce((text, [from, to]) => text.replace(from, to), text),
      )
      await pause()
      if (process.env.FIXER_DIES_IN === task && attempt === 1) process.kill(process.pid, 'SIGKILL')
    }
    await turn.step(`edit ${path}`, edit, { input: { path, reason: task } })
    const passed = (await test()).exitCode === 0

    const mayPush = passed && (await turn.ask('push', { command: 'git push origin fix-discounts' }))
    turn.remember({ role: 'assistant', content: passed ? 'The tests pass.' : 'One test still fails.' })
    return { passed, mayPush }
  },
})
