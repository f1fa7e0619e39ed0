import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { rejects, until } from '../support/async.js'
import { endChildren, owned } from '../support/children.js'
import { cliOn } from '../support/cli.js'
import { scratch } from '../support/files.js'
import { startNats } from '../support/nats.js'

test.after.each(endChildren)

const isStopped = (pid) =>
  process.platform === 'linux'
    ? /State:\sT/.test(readFileSync(`/proc/${pid}/status`, 'utf8'))
    : execFileSync('ps', ['-o', 'stat=', '-p', String(pid)], { encoding: 'utf8' }).includes('T')

test('Ctrl-Z stops a run between writes, with its command, and both go on', async () => {
  const location = join(scratch(), 'store')
  const run = cliOn(location).start('run', '--', 'sh', '-c', 'echo pid $$.; while :; do echo line; done')
  const [, command] = await run.shows(/pid (\d+)\./)
  const store = await openStore(location)
  for (let times = 0; times < 40; times++) {
    run.child.kill('SIGTSTP')
    await until(() => isStopped(run.child.pid) && isStopped(command))
    await store.records.put('probe', Buffer.of(times))
    run.child.kill('SIGCONT')
    await until(() => !isStopped(run.child.pid) && !isStopped(command))
  }
  await store.close()
  run.child.kill('SIGTERM')
  assert.is((await run.done).code, 143)
})

/** A process that stops itself at the first such SQL, which it runs with the lock held. */
async function stoppedAt(sql, location) {
  const script = `
    import { Database, openStore } from '#internal'
    const { prototype } = Database
    const store = await openStore(${JSON.stringify(location)})
    const { exec } = prototype
    prototype.exec = function (sql) {
      if (sql.includes(${JSON.stringify(sql)})) {
        prototype.exec = exec
        process.kill(process.pid, 'SIGSTOP')
      }
      return exec.call(this, sql)
    }
    await store.records.put('probe', Buffer.of(1))
    await store.close()`
  const cwd = new URL('../..', import.meta.url)
  const child = owned(spawn(process.execPath, ['--input-type=module', '-e', script], { cwd, stdio: 'inherit' }))
  await until(() => isStopped(child.pid))
  return child
}

test('a lock error names the process that is stopped in a write, or while it closes, and its remedy works', async () => {
  const whileWriting = async () => {
    const location = join(scratch(), 'store')
    const store = await openStore(location)
    const holder = await stoppedAt('COMMIT', location)
    const { message } = await rejects(store.records.put('other', Buffer.of(1)), 'store_unavailable')
    assert.match(message, `locked by pid ${holder.pid} `)
    holder.kill('SIGCONT')
    await once(holder, 'exit')
    await store.records.put('other', Buffer.of(1))
    await store.close()
  }
  const whileClosing = async () => {
    const location = join(scratch(), 'store')
    const holder = await stoppedAt('DETACH', location)
    const ls = cliOn(location).start('ls')
    const [, remedy] = await ls.shows(new RegExp(`Waiting .* locked by pid ${holder.pid} .*"(kill .*)"`))
    execFileSync('sh', ['-c', remedy])
    assert.is((await ls.done).code, 0)
  }
  await Promise.all([whileWriting(), whileClosing()])
})

test('a worker whose server is down says what it waits for, and starts with it or stops when told', async () => {
  const server = await startNats()
  await server.kill()
  const belay = cliOn(server.url)
  const loop = new URL('loop.js', import.meta.url).pathname
  const [patient, stopped] = [belay.start('worker', loop), belay.start('worker', loop)]
  const waiting = new RegExp(`^Waiting up to 60 s\\. Cannot reach ${server.url}.*check the address\\.\n`)
  await Promise.all([patient.shows(waiting), stopped.shows(waiting)])
  stopped.child.kill('SIGINT')
  await stopped.done
  assert.match((await belay('--patience', '50ms', 'ls')).stderr, /\nbelay: Cannot reach/)
  await server.start()
  await patient.shows(/is ready/)
  await patient.shows(/Going on/)
  endChildren()
  await server.kill()
})

test.run()
