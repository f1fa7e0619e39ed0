import { execFile } from 'node:child_process'
import { chmodSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { Command } from 'commander'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { commands, createProgram } from '#internal'
import { PAGES, ROOT, read } from '../project/project.js'
import { until } from '../support/async.js'
import { endChildren } from '../support/children.js'
import { cliOn, MAIN } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { freePort } from '../support/ports.js'

test.after.each(endChildren)

const defined = new Map()
for (const [name, [, load]] of Object.values(commands).flatMap(Object.entries)) {
  defined.set(name, (await load()).default(new Command(name)))
}

const shellBlocksIn = (page) => Array.from(read(page).matchAll(/^```(?:sh|console)\n(.*?)^```/gms), ([, code]) => code)

/** The arguments of each call of `belay` in some lines of shell. */
const callsIn = (shell) =>
  Array.from(shell.matchAll(/(?<=^|\$ |npx |\| |&& |\$\(|: )belay ((?:'[^']*'|"[^"]*"|[^\n|&#)…])*)(…)?/gm))
    .filter(([, , isCutShort]) => !isCutShort)
    .map(([, rest]) => (rest.match(/'[^']*'|"[^"]*"|\S+/g) ?? []).map((word) => word.replace(/^(['"])(.*)\1$/, '$2')))

/** What the real program has against these arguments, if anything. The command is not run. */
function complaintAbout(args) {
  const parsed = new Error('parsed')
  const program = createProgram().hook('preAction', () => Promise.reject(parsed))
  return program
    .parseAsync(args, { from: 'user' })
    .catch((error) => (error === parsed ? [] : `${args.join(' ')}: ${error.message}`))
}

test("the command's page names every command, and its help describes each option", () => {
  const page = read('docs/cli.md')
  assert.ok(defined.size > 20)
  for (const [name, { options }] of defined) {
    assert.match(page, new RegExp(`\`belay ${name}\\b`))
    for (const { long, description } of options) assert.ok(description, `${name} does not describe ${long}`)
  }
})

test('every call in a shell sample, and every example in --help, is one that the command takes', async () => {
  let help = ''
  for (const command of defined.values()) command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp()
  const examples = help.match(/^Examples:\n( {2}.*\n)+/gm).map((lines) => lines.replace(/^ +/gm, ''))
  const calls = [...PAGES.flatMap(shellBlocksIn), ...examples].flatMap(callsIn)
  assert.ok(calls.length > 70, `only ${calls.length} calls`)
  assert.equal((await Promise.all(calls.map(complaintAbout))).flat(), [])
  assert.match(await complaintAbout(['log', 'a', '--folow']), 'unknown option')
})

test('every command and option that a sentence or a synopsis names exists', () => {
  const mentions = PAGES.flatMap((page) => [...read(page).matchAll(/`belay ([a-z]+)([^`]*)`/g)])
  const isWrong = ([, name, rest]) =>
    !defined.has(name) ||
    rest.match(/--[a-z-]+/g)?.some((flag) => !defined.get(name).options.some(({ long }) => long === flag))
  assert.ok(mentions.length > 40)
  assert.equal(
    mentions
      .filter(([, name]) => name !== 'help')
      .filter(isWrong)
      .map(([text]) => text),
    [],
  )
})

/** A folder with these files and a store of its own, in which `run(shell)` gives stdout. Those in `bin` are programs. */
function terminal(files, bin = {}) {
  const [cwd, store] = [writeTree(files), scratch()]
  const programs = { belay: `exec "${process.execPath}" "${MAIN}" "$@"`, npx: 'exec "$@"', ...bin }
  const folder = scratch()
  for (const [name, script] of Object.entries(programs))
    chmodSync(join(writeTree({ [name]: `#!/bin/sh\n${script}\n` }, folder), name), 0o755)
  const env = { ...process.env, BELAY_STORE: store, no_proxy: '*', PATH: `${folder}:${process.env.PATH}` }
  const run = async (shell) => (await promisify(execFile)('bash', ['-ec', shell], { cwd, env })).stdout
  return { cwd, run, belay: cliOn(store, { cwd }) }
}

test('the tutorial runs, and prints what its page shows', async () => {
  // In place of npm install, which would fetch and build.
  const npm = `mkdir -p node_modules && ln -sfn "${ROOT}" node_modules/belay`
  const { cwd, run } = terminal({}, { npm })
  const [setUp, ...transcripts] = shellBlocksIn('docs/tutorial.md')
  await run(setUp)
  const programs = read('docs/tutorial.md').matchAll(/^```js\n\/\/ (\S+)\n(.*?)^```/gms)
  for (const [, name, code] of programs) writeTree({ [name]: code }, join(cwd, 'tutorial'))

  const shell = `cd tutorial; ${setUp.match(/^export .*/m)[0]}; exec 2>&1; set +e`
  const squeezed = (text) => text.replace(/[ \t]+/g, ' ').trim()
  const commands = transcripts.join('').split(/^\$ /m).slice(1)
  assert.ok(commands.length > 8)
  for (const [command, ...lines] of commands.map((each) => each.split('\n'))) {
    const shown = squeezed(lines.join('\n'))
    const pattern = shown.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&').replaceAll('…', '.*')
    const status = shown.includes('Killed') ? 137 : 0
    assert.match(squeezed(await run(`${shell}; ${command}; test $? = ${status}`)), new RegExp(`^${pattern}$`))
  }
})

test("the README's commands run", async () => {
  const bin = { prettier: 'echo formatted >> src/app.ts', npm: '! grep -q formatted src/app.ts' }
  const { cwd, run, belay } = terminal({ 'src/app.ts': 'app\n' }, bin)
  const [first, ...rest] = shellBlocksIn('README.md')
    .find((code) => code.startsWith('belay run'))
    .split('\n')
  await run(first)
  const [{ id }] = await belay.lines('ls')
  const lines = rest.filter((line) => !line.startsWith('belay serve')).join('\n')
  assert.match(await run(lines.replace('@42', '@4').replaceAll('ID', id)), '+formatted')
  assert.equal(readTree(cwd), { 'src/app.ts': 'app\nformatted\n' })
})

test('the first samples of the command and of upkeep run', async () => {
  const { cwd, run, belay } = terminal({}, { npm: 'echo built > out' })
  await run(shellBlocksIn('docs/cli.md')[0])
  for (const id of ['3f9a', '77c1']) await belay.ok('fork', 'try', '--id', id)
  await run(shellBlocksIn('docs/upkeep.md')[0])
  assert.equal([Object.keys(readTree(cwd)), (await belay.lines('ls')).length], [['3f9a.belay', 'out'], 1])
})

test('the sample that hosts an agent runs', async () => {
  const { cwd, run, belay } = terminal({})
  symlinkSync(join(ROOT, 'examples'), join(cwd, 'examples'))
  const [worker, spawn, ls, answer, diff] = shellBlocksIn('docs/ai.md')[0].split('\n')
  await belay.start(...callsIn(worker)[0]).shows(/is ready/)
  await run(spawn)
  await until(async () => (await run(ls)).includes('approval'))
  await run(answer)
  assert.match(await run(diff), /^\+.*total \+ number/m)
})

test("the HTTP API's first sample runs", async () => {
  const port = await freePort()
  const { run, belay } = terminal({ 'fixer.js': "module.exports = { name: 'fixer', turn: () => 'fixed' }" })
  const [, serve, ...calls] = shellBlocksIn('docs/http.md')[0].replace('7420', port).split('\n')
  await belay
    .with({ env: { BELAY_TOKEN: 'token' } })
    .start(...callsIn(serve)[0], '--port', port)
    .shows(/Serving/)
  // The stream of events has no end.
  const script = `BELAY_TOKEN=token\n${calls.filter((line) => !line.endsWith('/events')).join('\n')}`
  assert.match(await run(script), '"output":"fixed"')
})

test.run()
