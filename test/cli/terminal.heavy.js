// `belay run --tty` and `--here`, in a real terminal.
import * as fs from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn, MAIN } from '../support/cli.js'
import { needPackages } from '../support/debian.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { inTerminal } from '../support/terminal.js'
import { git } from '../workspace/support.js'

needPackages('tmux', 'vim-tiny')
const store = join(scratch(), 'store')
const belay = cliOn(store)
const env = {
  PATH: process.env.PATH,
  HOME: scratch(),
  BELAY_STORE: store,
  PS1: 'prompt> ',
  EDITOR: 'vim.tiny',
  LANG: 'C.UTF-8',
}
const run = (cwd, ...args) => inTerminal([process.execPath, MAIN, 'run', '--tty', ...args], { cwd, env })
const enter = (terminal, line) => (terminal.type(line), terminal.press('Enter'))

test('a shell has job control, Ctrl-C and the size of the window, and what is typed unseen is not recorded', async () => {
  const cwd = scratch()
  const terminal = run(cwd, '--here', '--id', 'shell', '--', 'bash', '--norc')
  await terminal.shows('prompt>')
  enter(terminal, 'sh -c "echo a$((1+1)); exec sleep 600"')
  await terminal.shows(/^a2/m)
  terminal.press('C-z')
  await terminal.shows('Stopped')
  enter(terminal, 'kill -9 %1; sh -c "echo b$((1+1)); exec sleep 600"')
  await terminal.shows(/^b2/m)
  terminal.press('C-c')
  await terminal.shows(/\^C/)
  terminal.resize(100, 30)
  enter(
    terminal,
    'until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; read -sp "c$((1+1))" word < /dev/tty; echo "$word" > é; exit 7',
  )
  await terminal.shows(/^c2/m)
  enter(terminal, 'unseen')
  assert.is(await terminal.exit(), 7)
  assert.equal(readTree(cwd), { é: 'unseen\n' })
  assert.is(terminal.screen().match(/^a2/gm).length, 1)
  const log = await belay.ok('log', 'shell')
  assert.equal([log.includes('Stopped'), log.includes('unseen')], [true, false])

  enter(terminal, 'stty -a | grep -o " icanon"')
  await terminal.shows(/^ icanon/m)
})

test('git commit opens an editor, in a copy', async () => {
  const cwd = writeTree({ file: '' })
  git(cwd, 'init')
  git(cwd, 'add', '.')
  const terminal = run(
    cwd,
    '--seed',
    '.',
    '--id',
    'commit',
    '--',
    'git',
    '-c',
    'user.name=a',
    '-c',
    'user.email=a@example.com',
    'commit',
  )
  await terminal.shows('Please enter the commit message')
  terminal.type('iFrom vim')
  terminal.press('Escape')
  enter(terminal, ':wq')
  assert.is(await terminal.exit(), 0)
  assert.is(await belay.ok('run', '--session', 'commit', '--', 'git', 'log', '--format=%s'), 'From vim\n')
  assert.not.ok(fs.existsSync(join(cwd, '.git/COMMIT_EDITMSG')))
})

test('without a terminal --tty is refused, and --here still works', async () => {
  const cwd = writeTree({ old: '' })
  assert.match(await belay.with({ cwd }).fails('run', '--tty', '--', 'true'), '--tty needs a terminal')
  await belay.with({ cwd }).ok('run', '--here', '--id', 'here', '--', 'mv', 'old', 'new')
  assert.equal(readTree(cwd), { new: '' })
  await belay.ok('rewind', 'here@4')
  assert.equal(readTree(cwd), { old: '' })
})

test.run()
