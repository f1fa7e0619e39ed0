// The real agents, in pinned versions and apart from the package. They run with only loopback, a scratch home, a dummy
// key and telemetry off.
import { execFileSync, spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { networkInterfaces } from 'node:os'
import { dirname, join } from 'node:path'
import { needPackages } from '../support/debian.js'
import { scratch, writeTree } from '../support/files.js'
import { natsServerPath } from '../support/nats-binary.js'

const CACHE = join(import.meta.dirname, '../../.cache/agents')
const KEY = 'dummy-key-for-the-scripted-model'
const PLATFORM = `${process.platform}-${process.arch}`
const PACKAGES = {
  claude: ['@anthropic-ai/claude-code@2.1.358', `@anthropic-ai/claude-code-${PLATFORM}/claude`],
  codex: ['@openai/codex@0.177.4', '@openai/codex/bin/codex.js'],
  opencode: ['opencode-ai@1.19.5', `opencode-${PLATFORM}/bin/opencode`],
}

/** Processes that race each install their own, and rename it into place. */
function install(name) {
  const [spec, program] = PACKAGES[name]
  const dir = join(CACHE, spec.replace(/\W/g, '-'))
  if (!fs.existsSync(dir)) {
    fs.mkdirSync(CACHE, { recursive: true })
    const work = fs.mkdtempSync(join(CACHE, 'installing-'))
    execFileSync('npm', ['install', '--prefix', work, '--ignore-scripts', '--no-audit', '--no-fund', spec], {
      stdio: 'pipe',
    })
    if (!fs.existsSync(dir)) fs.renameSync(work, dir)
    fs.rmSync(work, { recursive: true, force: true })
  }
  return join(dir, 'node_modules', program)
}

/** Installs what these agents' tests need. Then it runs this program again with only loopback, unless it has that. */
export function isolate(...names) {
  if (Object.keys(networkInterfaces()).join() === 'lo' && process.env.IS_ISOLATED) return
  needPackages('iproute2', 'tmux')
  names.forEach(install)
  const env = { ...process.env, IS_ISOLATED: '1', NATS_SERVER: natsServerPath() }
  const asRoot = process.geteuid() === 0 ? [] : ['--map-root-user']
  const command = ['sh', '-c', 'ip link set lo up && exec "$@"', 'sh', ...process.argv]
  process.exit(spawnSync('unshare', [...asRoot, '--net', ...command], { stdio: 'inherit', env }).status ?? 1)
}

const SETTINGS = {
  claude: (url) => ({
    files: {
      '.claude.json': JSON.stringify({
        hasCompletedOnboarding: true,
        customApiKeyResponses: { approved: [KEY.slice(-20)] },
        projects: { [dirname(scratch())]: { hasTrustDialogAccepted: true } },
      }),
    },
    env: {
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: KEY,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
      DISABLE_TELEMETRY: '1',
      DISABLE_AUTOUPDATER: '1',
    },
    args: ['--permission-mode', 'manual', '--allowedTools=Bash,Write,Edit'],
    headless: (args, prompt) => [...args, '-p', prompt],
  }),
  codex: (url) => ({
    files: {
      '.codex/config.toml': `model_provider = "scripted"
        check_for_update_on_startup = false
        analytics = { enabled = false }
        features = { plugins = false, apps = false, daemon_auto_start = false }
        model_providers.scripted = { name = "scripted", base_url = "${url}/v1", wire_api = "responses", env_key = "SCRIPTED_KEY" }`,
    },
    env: { SCRIPTED_KEY: KEY },
    args: ['-s', 'danger-full-access'],
    headless: (args, prompt) => ['exec', '--skip-git-repo-check', ...args, prompt],
  }),
  opencode: (url) => ({
    files: {
      '.config/opencode/opencode.json': JSON.stringify({
        model: 'anthropic/claude-sonnet-4-5',
        enabled_providers: ['anthropic'],
        provider: { anthropic: { options: { baseURL: `${url}/v1`, apiKey: KEY } } },
        permission: { external_directory: 'allow' },
        share: 'disabled',
      }),
    },
    env: {
      ...Object.fromEntries(
        ['AUTOUPDATE', 'MODELS_FETCH', 'LSP_DOWNLOAD', 'DEFAULT_PLUGINS'].map((name) => [
          `OPENCODE_DISABLE_${name}`,
          '1',
        ]),
      ),
      npm_config_offline: 'true',
    },
    args: [],
    headless: (args, prompt) => ['run', ...args, prompt],
  }),
}

/** A user who has this agent on their PATH, set up for a scripted model. `env` is all of their environment. */
export function userOf(name, model) {
  const { files, env, ...rest } = SETTINGS[name](model.url)
  const home = writeTree(files)
  for (const folder of ['bin', 'tmp']) fs.mkdirSync(join(home, folder))
  fs.symlinkSync(install(name), join(home, 'bin', name))
  const PATH = [join(home, 'bin'), dirname(process.execPath), '/usr/bin', '/bin'].join(':')
  return { ...rest, home, key: KEY, env: { ...env, PATH, HOME: home, TMPDIR: join(home, 'tmp'), LANG: 'C.UTF-8' } }
}
