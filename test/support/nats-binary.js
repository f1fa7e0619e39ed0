import { execFileSync, spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'

const CACHE = join(import.meta.dirname, '../../.cache')
const CACHED = join(CACHE, 'nats-server')
const HOW_TO_INSTALL = `The tests need nats-server 2.15 or later. Install it (brew install nats-server, or
a release from https://github.com/nats-io/nats-server), and put it on PATH or name it in NATS_SERVER.`

function isRecent(program) {
  const [, major, minor] = spawnSync(program, ['-v'], { encoding: 'utf8' }).stdout?.match(/v(\d+)\.(\d+)/) ?? []
  return major * 1000 + Number(minor) >= 2015
}

let found
/** The path of a recent nats-server: NATS_SERVER, else one on PATH, else Debian's, unpacked into `.cache`. */
export function natsServerPath() {
  const named = process.env.NATS_SERVER
  found ??= (named ? [named] : ['nats-server', CACHED]).find(isRecent)
  if (found) return found
  if (named) throw new Error(`NATS_SERVER names ${named}, which is missing or too old. ${HOW_TO_INSTALL}`)
  try {
    unpackFromDebian()
  } catch (cause) {
    throw new Error(`${HOW_TO_INSTALL}\nUnpacking Debian's failed: ${cause.message}`, { cause })
  }
  if (!isRecent(CACHED)) throw new Error(`${HOW_TO_INSTALL}\nDebian's does not run here.`)
  return (found = CACHED)
}

/**
 * Stable Debian's server is too old, so this takes the package of `sid`. apt works in a folder of its own, which
 * needs no root and leaves the system alone. Processes that race each unpack their own, and rename it into place.
 */
function unpackFromDebian() {
  fs.mkdirSync(CACHE, { recursive: true })
  const work = fs.mkdtempSync(join(CACHE, 'apt-'))
  const run = (program, ...args) => execFileSync(program, args, { cwd: work, encoding: 'utf8', stdio: 'pipe' })
  try {
    // The addresses that an update would fetch name the system's mirror, even where none has ever been run.
    const mirror = run('apt-get', 'update', '--print-uris').match(/^'(\S+\/debian(\.list)?)\/dists\//m)?.[1]
    if (!mirror) throw new Error('apt has no Debian mirror.')
    const keyring = '/usr/share/keyrings/debian-archive-keyring.gpg'
    fs.writeFileSync(join(work, 'sources.list'), `deb [signed-by=${keyring}] ${mirror} sid main\n`)
    fs.mkdirSync(join(work, 'lists/partial'), { recursive: true })
    const settings = Object.entries({
      'Dir::Etc::SourceList': join(work, 'sources.list'),
      'Dir::Etc::SourceParts': '-',
      'Dir::State::Lists': join(work, 'lists'),
      'Dir::State::status': '/dev/null',
      'Dir::Cache': work,
      'Acquire::Languages': 'none',
    }).map(([name, value]) => `-o${name}=${value}`)

    run('apt-get', ...settings, 'update', '--error-on=any')
    run('apt-get', ...settings, 'download', 'nats-server')
    const archive = fs.readdirSync(work).find((name) => name.endsWith('.deb'))
    run('dpkg', '--extract', archive, 'package')
    const files = fs.readdirSync(join(work, 'package'), { recursive: true })
    const program = files.find((path) => path.endsWith('bin/nats-server'))
    fs.renameSync(fs.realpathSync(join(work, 'package', program)), CACHED)
  } finally {
    fs.rmSync(work, { recursive: true, force: true })
  }
}
