import { execFileSync, spawnSync } from 'node:child_process'

const isInstalled = (name) =>
  /^Status: \w+ ok installed$/m.test(spawnSync('dpkg-query', ['--status', name], { encoding: 'utf8' }).stdout ?? '')

/** Test files run side by side, and `apt-get update` does not wait for another one, so they take turns. */
const apt = (...args) =>
  execFileSync('flock', ['/var/lib/apt', 'apt-get', '-oDPkg::Lock::Timeout=300', ...args], {
    env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' },
    stdio: 'pipe',
  })

/** Installs those of these Debian packages that are missing, or throws an error that says how to. */
export function needPackages(...names) {
  const missing = names.filter((name) => !isInstalled(name))
  if (missing.length === 0) return
  const advice = `These tests need Debian's packages. As root, run: apt-get install ${missing.join(' ')}`
  if (process.getuid() !== 0) throw new Error(advice)
  try {
    apt('update')
    apt('install', '--yes', '--no-install-recommends', ...missing)
  } catch (cause) {
    throw new Error(`${advice}\nThat failed here: ${cause.message}`, { cause })
  }
}
