// A real terminal, for programs that draw on one: a window of tmux, with a server of its own.
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { until } from './async.js'
import { scratch } from './files.js'

/** Runs a command with exactly this environment. Once it has ended, the screen says `[exit N]`, and a shell reads on. */
export function inTerminal(command, { cwd, env }) {
  const socket = join(scratch(), 'tmux')
  const tmux = (...args) =>
    execFileSync('tmux', ['-u', '-S', socket, '-f', '/dev/null', ...args], {
      encoding: 'utf8',
      env: { PATH: process.env.PATH },
    })
  const variables = Object.entries({ ...env, TERM: 'xterm-256color' }).map((pair) => pair.join('='))
  const script = '"$@"; echo "[exit $?]"; exec sh'
  tmux(
    'new-session',
    '-d',
    '-x',
    '140',
    '-y',
    '50',
    '-c',
    cwd,
    'env',
    '-i',
    ...variables,
    'sh',
    '-c',
    script,
    'sh',
    ...command,
  )
  const screen = () => tmux('capture-pane', '-p', '-J', '-S', '-')
  const shows = (pattern) =>
    until(() => screen().match(pattern)).catch((cause) => {
      throw new Error(`The screen never showed ${pattern}:\n${screen().trim()}`, { cause })
    })
  let isOpen = true
  function close() {
    if (isOpen) tmux('kill-server')
    isOpen = false
  }
  // Before the scratch folder goes, with the socket in it.
  process.prependListener('exit', close)
  return {
    screen,
    shows,
    close,
    type: (text) => tmux('send-keys', '-l', text),
    press: (...keys) => tmux('send-keys', ...keys),
    resize: (columns, rows) => tmux('resize-window', '-x', `${columns}`, '-y', `${rows}`),
    exit: async () => Number((await shows(/\[exit (\d+)\]/))[1]),
  }
}
