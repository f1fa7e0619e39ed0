// The real trees that the file benchmarks run on. They are installed from npm on first use, into the ignored .cache/.
import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'

const repository = join(import.meta.dirname, '..')
const cache = join(repository, '.cache')

function installed(name, packages) {
  const dir = join(cache, 'trees', name)
  if (fs.existsSync(dir)) return dir
  const draft = `${dir}.draft`
  fs.mkdirSync(draft, { recursive: true })
  fs.writeFileSync(join(draft, 'package.json'), '{}\n')
  execFileSync('npm', ['install', '--ignore-scripts', '--no-audit', '--no-fund', ...packages.split(' ')], {
    cwd: draft,
    stdio: 'ignore',
  })
  fs.renameSync(draft, dir)
  return dir
}

const large = () =>
  installed(
    'large',
    'eslint@8.57.1 jest@29.7.0 webpack@5.97.1 typescript@5.7.3 lodash@4.17.21 rxjs@7.8.1 date-fns@3.6.0 @babel/preset-env@7.26.0 core-js@3.39.0',
  )

/** For each tree, how to get its folder. */
export const TREES = {
  /** The sources of one project. */
  small: () => join(large(), 'node_modules/webpack'),
  /** A project's dependencies: about 21,000 files. */
  large,
  /** This repository's own dependencies, where a few binaries hold most of the bytes. */
  own: () => join(repository, 'node_modules'),
  /** Kept apart to check that the ratios hold: nothing is tuned on it. */
  unseen: () => installed('unseen', 'aws-sdk@2.1692.0 three@0.171.0 highlight.js@11.11.1 moment@2.30.1 ramda@0.30.1'),
}

/** The regular files of a tree, sorted, and their total size. */
export function measure(dir) {
  const entries = fs.readdirSync(dir, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
  const paths = entries.map((entry) => join(entry.parentPath, entry.name)).sort()
  return {
    paths: paths.map((path) => path.slice(dir.length + 1)),
    bytes: paths.reduce((sum, path) => sum + fs.statSync(path).size, 0),
  }
}

/** Runs `work` in a new folder on the same disk as the trees. */
export async function inScratch(work) {
  fs.mkdirSync(cache, { recursive: true })
  const home = fs.mkdtempSync(join(cache, 'files-'))
  try {
    return await work(home)
  } finally {
    fs.rmSync(home, { recursive: true, force: true })
  }
}
