/* card_settings CARD: asks a network card what ethtool would, and changes its rings. */

#include <err.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static struct ifreq request;

static union {
	struct ethtool_drvinfo driver;
	struct ethtool_gstrings names;
	struct ethtool_stats values;
	struct ethtool_regs registers;
	struct ethtool_eeprom eeprom;
	struct ethtool_ringparam rings;
	struct ethtool_cmd link;
	char room[1 << 16];
} data;

static void ask(unsigned int command)
{
	data.driver.cmd = command;
	if (ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCETHTOOL, &request))
		err(1, "command %#x", command);
}

static void ask_afresh(unsigned int command)
{
	memset(&data, 0, sizeof(data));
	ask(command);
}

int main(int count, char **words)
{
	if (count != 2)
		return 2;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", words[1]);
	request.ifr_data = data.room;
	ask_afresh(ETHTOOL_GDRVINFO);
	struct ethtool_drvinfo driver = data.driver;

	data.names = (struct ethtool_gstrings){ .string_set = ETH_SS_STATS };
	ask(ETHTOOL_GSTRINGS);
	printf("%s counts %s", driver.driver, data.names.data);
	ask_afresh(ETHTOOL_GSTATS);
	data.registers = (struct ethtool_regs){ .len = driver.regdump_len };
	ask(ETHTOOL_GREGS);
	data.eeprom = (struct ethtool_eeprom){ .len = 6 };
	ask(ETHTOOL_GEEPROM);
	printf(", has an address from %02x:%02x", data.eeprom.data[0], data.eeprom.data[1]);
	ask_afresh(ETHTOOL_GSET);
	printf(", runs at %u", ethtool_cmd_speed(&data.link));
	ask_afresh(ETHTOOL_GPAUSEPARAM);
	ask_afresh(ETHTOOL_GWOL);
	ask_afresh(ETHTOOL_GET_TS_INFO);
	ask_afresh(ETHTOOL_GRINGPARAM);
	data.rings.rx_pending = 128;
	ask(ETHTOOL_SRINGPARAM);
	ask_afresh(ETHTOOL_GRINGPARAM);
	printf(" and has a ring of %u\n", data.rings.rx_pending);
	return 0;
}
