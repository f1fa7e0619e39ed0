// Builds, then runs each test file in a process of its own: `npm test [-- [--heavy] part-of-a-name ...]`.
// With --heavy it runs the `*.heavy.js` files instead, which are slow or install toolchains.
// uvu exits 0 when a hook throws or nothing runs, so a file passes only if its own totals say so.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { availableParallelism, tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs, stripVTControlCharacters } from 'node:util'

const SECONDS_PER_FILE = 1200
const { values, positionals: wanted } = parseArgs({ options: { heavy: { type: 'boolean' } }, allowPositionals: true })
const ending = values.heavy ? '.heavy.js' : '.test.js'
const files = readdirSync(import.meta.dirname, { recursive: true })
  .filter((file) => file.endsWith(ending) && (wanted.length === 0 || wanted.some((part) => file.includes(part))))
  .sort()

async function runFile(file) {
  const began = performance.now()
  // Belay's default folders, so that no test sees the user's own, or what another test left there.
  const home = mkdtempSync(join(tmpdir(), 'belay-home-'))
  const child = spawn(process.execPath, [join(import.meta.dirname, file)], {
    stdio: ['ignore', 'pipe', 'pipe'],
    env: { ...process.env, XDG_DATA_HOME: home, XDG_CACHE_HOME: home, BELAY_STORE: '', BELAY_CACHE: '' },
    timeout: SECONDS_PER_FILE * 1000,
  })
  let output = ''
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk))
  const [code, signal] = await once(child, 'close')
  rmSync(home, { recursive: true, force: true })

  const count = (label) => Number(stripVTControlCharacters(output).match(`\\n +${label}: +(\\d+)`)?.[1] ?? 0)
  const passed = count('Passed')
  const unfinished = count('Total') - passed + count('Skipped')
  const failed = unfinished || (code !== 0 || passed === 0 ? 1 : 0)
  const seconds = ((performance.now() - began) / 1000).toFixed(1)
  console.log(`${failed ? 'FAIL' : 'ok  '} ${file} (${passed} in ${seconds} s)${signal ? ` ended by ${signal}` : ''}`)
  if (failed) console.log(output)
  return { passed, failed }
}

execFileSync('npm', ['run', '--silent', 'build'], { stdio: 'inherit' })

const total = { passed: 0, failed: files.length === 0 ? 1 : 0 }
const queue = files.values()
await Promise.all(
  Array.from({ length: Math.min(availableParallelism() + 1, 6) }, async () => {
    for (const file of queue) {
      const { passed, failed } = await runFile(file)
      total.passed += passed
      total.failed += failed
    }
  }),
)
console.log(`${total.passed} passed, ${total.failed} failed`)
process.exitCode = total.failed ? 1 : 0
